#include "codec/base/io.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>

int read_at(int fd, void *out, size_t size, uint64_t offset, struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(fd, (uint8_t *)out + done, size - done, (off_t)(offset + done));
        if (got == 0)
            return fail_truncated(err);
        if (got < 0 && errno != EINTR)
            return fail_errno(err, "cannot read at byte %" PRIu64, offset + done);
        done += got > 0 ? (size_t)got : 0;
    }
    return 0;
}

/* A negative `offset` stands for the file's own position. */
static int write_fully(int fd, struct span data, off_t offset, struct error *err)
{
    for (size_t done = 0; done < data.size;) {
        const uint8_t *rest = data.data + done;
        ssize_t put = offset < 0 ? write(fd, rest, data.size - done)
                                 : pwrite(fd, rest, data.size - done, offset + (off_t)done);
        if (put < 0 && errno != EINTR)
            return fail_errno(err, "cannot write");
        done += put > 0 ? (size_t)put : 0;
    }
    return 0;
}

int write_at(int fd, struct span data, uint64_t offset, struct error *err)
{
    if (offset > INT64_MAX)
        return fail(err, EFBIG, "cannot write: the file would be too large");
    return write_fully(fd, data, (off_t)offset, err);
}

int write_all(int fd, struct span data, struct error *err)
{
    return write_fully(fd, data, -1, err);
}

int read_file(const char *path, uint64_t limit, struct bytes *out, struct error *err)
{
    AUTO(close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(err, "%s", path);
    for (uint64_t total = 0; total <= limit;) {
        uint8_t piece[16 * KIB];
        ssize_t got = read(fd, piece, sizeof piece);
        if (got < 0)
            return fail_errno(err, "%s", path);
        bytes_put(out, span_at(piece, (size_t)got));
        if (got == 0)
            return bytes_check(out, err);
        total += (uint64_t)got;
    }
    return fail(err, EFBIG, "%s: larger than the limit of %s", path, format_size(limit).text);
}

int path_format(char path[PATH_MAX], struct error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    return size >= PATH_MAX ? fail(err, ENAMETOOLONG, "%.200s...: the path is too long", path) : 0;
}

struct short_text path_of_fd(int fd)
{
    struct short_text path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

bool real_path_of_fd(int fd, char path[PATH_MAX])
{
    ssize_t size = readlink(path_of_fd(fd).text, path, PATH_MAX - 1);
    path[size < 0 ? 0 : size] = '\0';
    return size > 0;
}

bool path_is_within(const char *path, const char *folder)
{
    struct span rest = span_of(path);
    return span_skip(&rest, folder) && (!rest.size || *rest.data == '/' || !folder[1]);
}

const char *path_basename(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

int open_scratch(const char *folder, int *fd, struct error *err)
{
    if (!folder)
        folder = secure_getenv("TMPDIR");
    if (!folder || !*folder)
        folder = "/var/tmp";
    *fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (*fd >= 0)
        return 0;

    char path[PATH_MAX];
    TRY(path_format(path, err, "%s/.hurray-XXXXXX", folder));
    *fd = mkostemp(path, O_CLOEXEC);
    if (*fd < 0)
        return fail_errno(err, "cannot create a file in %s", folder);
    unlink(path);
    return 0;
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

int listing_read(const char *folder, struct listing *out, struct error *err)
{
    int count = scandir(folder, &out->entries, is_visible, versionsort);
    if (count < 0)
        return fail_errno(err, "%s", folder);
    out->count = (size_t)count;
    return 0;
}

void listing_free(struct listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        free(listing->entries[i]);
    free(listing->entries);
}
