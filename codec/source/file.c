#include "codec/source/file.h"

#include <fcntl.h>
#include <sys/stat.h>

#define DROP_STEP (4 * MIB)

struct file_source {
    struct source source;
    bool pinned;
    struct timespec modified;
    char path[]; /* Empty if `source.fd` is open. */
};

/* Not the change time, which also moves when the file is renamed over or gets a new link. */
static int check_unchanged(const struct file_source *file, int fd, struct error *err)
{
    struct stat now;
    if (fstat(fd, &now) != 0)
        return fail_errno(err, "cannot examine the source");
    if ((uint64_t)now.st_size < file->source.size)
        return fail(err, EIO, "the file was truncated while in use");
    if (file->pinned && (now.st_mtim.tv_sec != file->modified.tv_sec ||
                         now.st_mtim.tv_nsec != file->modified.tv_nsec))
        return fail(err, ESTALE, "the file was modified while in use");
    return 0;
}

static int open_check(struct source *source, struct error *err)
{
    return check_unchanged((struct file_source *)source, source->fd, err);
}

static int open_lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                     struct error *err)
{
    (void)err;
    *loan = (struct loan){.size = size, .fd = source->fd, .offset = offset};
    return 0;
}

static int closed_lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                       struct error *err)
{
    struct file_source *file = (struct file_source *)source;
    AUTO(close) int fd = open(file->path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(err, "%s", file->path);
    if (check_unchanged(file, fd, err) != 0)
        return fail_within(err, "%s", file->path);
    *loan = (struct loan){.size = size, .fd = take_fd(&fd), .offset = offset};
    return 0;
}

static void closed_reclaim(struct source *source, struct loan *loan)
{
    (void)source;
    close(loan->fd);
}

static void file_close(struct source *source)
{
    close_at_exit(&source->fd);
    free(source);
}

static const struct source_ops open_ops = {
    .lend = open_lend,
    .check = open_check,
    .close = file_close,
};
static const struct source_ops closed_ops = {
    .lend = closed_lend,
    .reclaim = closed_reclaim,
    .close = file_close,
};

static struct file_source *file_new(const struct stat *status, const char *path)
{
    size_t path_size = strlen(path) + 1;
    struct file_source *file = allocate_zeroed(1, sizeof *file + path_size);
    if (!file)
        return NULL;
    source_init(&file->source, *path ? &closed_ops : &open_ops, (uint64_t)status->st_size);
    file->source.overread = 2 * KIB; /* Less than the page between two small tensors. */
    file->pinned = true;
    file->modified = status->st_mtim;
    memcpy(file->path, path, path_size);
    return file;
}

int file_source_adopt(int fd, bool pinned, struct source **out, struct error *err)
{
    AUTO(close) int owned = fd;
    struct stat status;
    if (fstat(fd, &status) != 0)
        return fail_errno(err, "cannot examine the source");
    struct file_source *file = file_new(&status, "");
    if (!file)
        return fail_memory(err);
    file->pinned = pinned;
    file->source.fd = take_fd(&owned);
    *out = &file->source;
    return 0;
}

int file_source_by_path(const char *path, struct source **out, struct error *err)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return fail_errno(err, "%s", path);
    REQUIRE(S_ISREG(status.st_mode), err, "%s: not a regular file", path);
    struct file_source *file = file_new(&status, path);
    if (!file)
        return fail_memory(err);
    *out = &file->source;
    return 0;
}

/* The kernel drops only whole large pages, and none that are in use: so in steps, and with a lag.
 */
void file_drop_behind(const struct source *source, size_t size, uint64_t offset)
{
    uint64_t step = offset / DROP_STEP;
    if (source->fd >= 0 && step >= 3 && (offset + size) / DROP_STEP != step)
        posix_fadvise(source->fd, (off_t)((step - 2) * DROP_STEP), (off_t)DROP_STEP,
                      POSIX_FADV_DONTNEED);
}
