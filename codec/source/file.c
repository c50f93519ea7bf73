#include "codec/source/file.h"

#include <fcntl.h>

#include "codec/source/pin.h"

#define DROP_STEP (4 * MIB)

struct file_source {
    struct source source;
    struct pin pin;
    char path[]; /* Empty if `source.fd` is open. */
};

static int open_check(struct source *source, struct error *err)
{
    return pin_check(&((struct file_source *)source)->pin, source->fd, err);
}

static bool open_hold(struct source *source)
{
    return pin_hold(&((struct file_source *)source)->pin, source->fd);
}

static void open_release(struct source *source)
{
    pin_release(&((struct file_source *)source)->pin, source->fd);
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
    if (pin_check(&file->pin, fd, err) != 0)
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
    pin_free(&((struct file_source *)source)->pin);
    close_at_exit(&source->fd);
    free(source);
}

static const struct source_ops private_ops = {.lend = open_lend, .close = file_close};
static const struct source_ops pinned_ops = {
    .lend = open_lend,
    .check = open_check,
    .hold = open_hold,
    .release = open_release,
    .close = file_close,
};
static const struct source_ops closed_ops = {
    .lend = closed_lend,
    .reclaim = closed_reclaim,
    .close = file_close,
};

static struct file_source *file_new(const struct source_ops *ops, const struct stat *status,
                                    const char *path)
{
    size_t path_size = strlen(path) + 1;
    struct file_source *file = allocate_zeroed(1, sizeof *file + path_size);
    if (!file)
        return NULL;
    source_init(&file->source, ops, (uint64_t)status->st_size);
    file->source.overread = 2 * KIB; /* Less than the page between two small tensors. */
    pin_init(&file->pin, status);
    memcpy(file->path, path, path_size);
    return file;
}

int file_source_adopt(int fd, enum file_trust trust, struct source **out, struct error *err)
{
    AUTO(close) int owned = fd;
    struct stat status;
    if (fstat(fd, &status) != 0)
        return fail_errno(err, "cannot examine the source");
    struct file_source *file =
        file_new(trust == FILE_PRIVATE ? &private_ops : &pinned_ops, &status, "");
    if (!file)
        return fail_memory(err);
    file->source.fd = take_fd(&owned);
    if (trust == FILE_WATCHED)
        pin_watch(&file->pin, fd);
    *out = &file->source;
    return 0;
}

int file_source_by_path(const char *path, struct source **out, struct error *err)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return fail_errno(err, "%s", path);
    REQUIRE(S_ISREG(status.st_mode), err, "%s: not a regular file", path);
    struct file_source *file = file_new(&closed_ops, &status, path);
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
