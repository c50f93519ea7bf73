#include "codec/source/file.h"

#include <fcntl.h>
#include <sys/resource.h>

#include "codec/base/io.h"
#include "codec/source/pin.h"

#define PAGE (4 * KIB)
#define DROP_STEP (4 * MIB)

struct file_source {
    struct source source;
    enum file_role role;
    int fd; /* Or -1, and there is a path. */
    struct pin pin;
    struct gaps gaps;
    char path[];
};

static _Atomic uint64_t open_of_many;

static struct file_source *file_of(struct source *source)
{
    return (struct file_source *)source;
}

static int open_check(struct source *source, struct error *err)
{
    return pin_check(&file_of(source)->pin, file_of(source)->fd, err);
}

static bool open_hold(struct source *source)
{
    return pin_hold(&file_of(source)->pin, file_of(source)->fd);
}

static void open_release(struct source *source)
{
    pin_release(&file_of(source)->pin, file_of(source)->fd);
}

static int open_lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                     struct error *err)
{
    (void)err;
    *loan = (struct loan){.size = size, .fd = file_of(source)->fd, .offset = offset};
    return 0;
}

static int closed_lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                       struct error *err)
{
    struct file_source *file = file_of(source);
    AUTO(close) int fd = open(file->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return fail(err, ESTALE, "cannot open the file again: %s", strerror(errno));
    TRY(pin_check(&file->pin, fd, err));
    *loan = (struct loan){.size = size, .fd = take_fd(&fd), .offset = offset};
    return 0;
}

static void closed_reclaim(struct source *source, struct loan *loan)
{
    (void)source;
    close(loan->fd);
}

static int closed_check(struct source *source, struct error *err)
{
    struct loan loan;
    TRY(closed_lend(source, 0, 0, &loan, err));
    closed_reclaim(source, &loan);
    return 0;
}

static struct backing file_backing(struct source *source)
{
    const struct file_source *file = file_of(source);
    return (struct backing){file->role == FILE_PRIVATE ? BACKING_COPY : BACKING_ORIGINAL, file->fd};
}

static struct extent whole_pages(struct source *source, struct extent range)
{
    (void)source;
    return extent_between(round_up(range.offset, PAGE), (range.offset + range.size) / PAGE * PAGE);
}

static int open_shun(struct source *source, const struct extent *ranges, size_t count,
                     struct error *err)
{
    return gaps_add(&file_of(source)->gaps, ranges, count, whole_pages, source, err);
}

static void file_close(struct source *source)
{
    struct file_source *file = file_of(source);
    open_of_many -= file->role == FILE_ONE_OF_MANY && file->fd >= 0;
    pin_free(&file->pin);
    gaps_free(&file->gaps);
    close_at_exit(&file->fd);
    free(file);
}

static const struct source_ops private_ops = {
    .lend = open_lend,
    .backing = file_backing,
    .close = file_close,
};
static const struct source_ops pinned_ops = {
    .lend = open_lend,
    .check = open_check,
    .hold = open_hold,
    .release = open_release,
    .shun = open_shun,
    .backing = file_backing,
    .close = file_close,
};
static const struct source_ops closed_ops = {
    .lend = closed_lend,
    .reclaim = closed_reclaim,
    .check = closed_check,
    .backing = file_backing,
    .close = file_close,
};

static bool may_stay_open(enum file_role role)
{
    struct rlimit limit;
    return role != FILE_ONE_OF_MANY ||
           (getrlimit(RLIMIT_NOFILE, &limit) == 0 && open_of_many < limit.rlim_cur / 4);
}

int file_source_examine(int fd, enum file_role role, bool watched, struct stat *status,
                        struct source **out, struct error *err)
{
    AUTO(close) int owned = fd;
    AUTO(source_close) struct source *source = NULL;
    char path[PATH_MAX];
    bool stays_open = may_stay_open(role);
    if (!stays_open && !real_path_of_fd(fd, path))
        return fail_errno(err, "cannot examine the source");
    size_t path_size = stays_open ? 0 : strlen(path) + 1;
    struct file_source *file = allocate_zeroed(1, sizeof *file + path_size);
    if (!file)
        return fail_memory(err);
    source = &file->source;
    source_init(source,
                role == FILE_PRIVATE ? &private_ops
                : stays_open         ? &pinned_ops
                                     : &closed_ops,
                0);
    source->overread = 2 * KIB; /* Less than the page between two small tensors. */
    gaps_init(&file->gaps);
    file->role = role;
    file->fd = stays_open ? take_fd(&owned) : -1;
    open_of_many += role == FILE_ONE_OF_MANY && stays_open;
    memcpy(file->path, path, path_size);
    TRY(pin_init(&file->pin, fd, watched && source->ops == &pinned_ops, status, err));
    source->size = file->pin.size;
    *out = TAKE(source);
    return 0;
}

int file_source_adopt(int fd, enum file_role role, struct source **out, struct error *err)
{
    struct stat status;
    return file_source_examine(fd, role, false, &status, out, err);
}

struct gaps *file_gaps(struct source *source)
{
    return source->bare->ops == &pinned_ops ? &file_of(source->bare)->gaps : NULL;
}

/* The kernel drops only whole large pages, and none that are in use: so in steps, with a lag. */
void file_drop_behind(struct source *source, size_t size, uint64_t offset)
{
    uint64_t step = offset / DROP_STEP;
    if (step >= 3 && (offset + size) / DROP_STEP != step && source_file(source) >= 0)
        posix_fadvise(source_file(source), (off_t)((step - 2) * DROP_STEP), (off_t)DROP_STEP,
                      POSIX_FADV_DONTNEED);
}
