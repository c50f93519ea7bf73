#include "codec/base/output.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "codec/base/hash.h"

static void folder_of(const char *path, char folder[PATH_MAX])
{
    snprintf(folder, PATH_MAX, "%.*s.", (int)(path_basename(path) - path), path);
}

static int choose_temporary(struct output *output, struct error *err)
{
    char folder[PATH_MAX];
    folder_of(output->path, folder);
    return path_format(output->temporary, err, "%s/.hurray-%016" PRIx64, folder, hash_seed());
}

/* A file without a name leaves nothing behind even after SIGKILL. */
static int create(struct output *output, unsigned mode, struct error *err)
{
    char folder[PATH_MAX];
    folder_of(output->path, folder);
    output->fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
    if (output->fd >= 0)
        return 0;
    TRY(choose_temporary(output, err));
    output->fd = open(output->temporary, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
    return output->fd < 0 ? fail_errno(err, "cannot create %s", output->path) : 0;
}

int output_open(struct output *output, const char *path, unsigned mode, struct error *err)
{
    struct stat old;
    bool standard = strcmp(path, "-") == 0;
    output->replacing = !standard && stat(path, &old) == 0;
    output->in_place = standard || (output->replacing && !S_ISREG(old.st_mode));
    if (output->in_place) {
        output->fd = standard ? dup(STDOUT_FILENO) : open(path, O_WRONLY | O_CLOEXEC);
        return output->fd < 0 ? fail_errno(err, "cannot write to %s", path) : 0;
    }
    /* Through a symbolic link, replace the file and keep the link. */
    if (!output->replacing || !realpath(path, output->path))
        TRY(path_format(output->path, err, "%s", path));
    TRY(create(output, mode, err));
    if (output->replacing)
        fchmod(output->fd, old.st_mode & 0777);
    return 0;
}

int sync_folder_of(const char *path, struct error *err)
{
    char folder[PATH_MAX];
    folder_of(path, folder);
    AUTO(close) int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 || fsync(fd) != 0 ? fail_errno(err, "cannot sync %s", folder) : 0;
}

int output_commit(struct output *output, bool durable, struct error *err)
{
    if (output->in_place)
        return 0;
    /* A network filesystem, which is what needs a named temporary, reports a full disk late. */
    if ((durable || output->replacing || output->temporary[0]) && fsync(output->fd) != 0)
        return fail_errno(err, "cannot write %s", output->path);
    if (!output->temporary[0]) {
        TRY(choose_temporary(output, err));
        if (linkat(AT_FDCWD, path_of_fd(output->fd).text, AT_FDCWD, output->temporary,
                   AT_SYMLINK_FOLLOW) != 0)
            return fail_errno(err, "cannot create %s", output->path);
    }
    /* A reader who saw the writer leave could not tell that it had not written; see pin.h. */
    if (close(take_fd(&output->fd)) != 0 || rename(output->temporary, output->path) != 0)
        return fail_errno(err, "cannot create %s", output->path);
    output->temporary[0] = '\0';
    return durable ? sync_folder_of(output->path, err) : 0;
}

void output_close(struct output *output)
{
    if (output->temporary[0])
        unlink(output->temporary);
    output->temporary[0] = '\0';
    if (output->fd >= 0)
        close(take_fd(&output->fd));
}
