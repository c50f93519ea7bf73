#include "codec/source/direct.h"

#include <fcntl.h>

#include "codec/base/io.h"
#include "codec/base/pool.h"
#include "codec/source/blocks.h"

#define SECTOR (4 * KIB)
#define BLOCK_SIZE HUGE_PAGE
#define BUDGET (64 * MIB)
#define WINDOW (16 * MIB)
#define WORKERS 4

/* Blocks are numbered in one space, where each file has a stretch of this size. */
#define STRETCH ((uint64_t)1 << 46)
#define MAX_FILES (UINT64_MAX / 2 / STRETCH)

struct direct {
    struct blocks *blocks;
    struct pool buffers;
    pthread_mutex_t mutex;
    struct map by_source;
    struct bytes by_stretch; /* struct direct_file * */
};

struct direct_file {
    struct source source;
    struct map_entry entry;
    struct direct *direct;
    struct source *file;
    int fd;
    int refusal; /* An errno value, or 0. */
    uint64_t start;
};

static struct direct_file *file_at(struct direct *direct, uint64_t offset)
{
    LOCK(&direct->mutex);
    return LIST_ITEMS(struct direct_file *, &direct->by_stretch)[offset / STRETCH];
}

static struct direct_file *file_of_entry(void *entry)
{
    return entry ? (void *)((char *)entry - offsetof(struct direct_file, entry)) : NULL;
}

/* `out` and `offset` are aligned, and `out` has room to the end of the last sector. */
static int read_sectors(struct direct_file *file, uint8_t *out, size_t size, uint64_t offset,
                        struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t got =
            pread(file->fd, out + done, round_up(size - done, SECTOR), (off_t)(offset + done));
        if (got < 0)
            return fail_errno(err, "cannot read at byte %" PRIu64, offset + done);
        done += (size_t)got;
        if (done < size && (got == 0 || done % SECTOR))
            return fail(err, EIO, "the file was truncated while in use");
    }
    return source_check(file->file, err);
}

/* Prefetch runs past the end of a file. It finds a block there that fails to load, and stops. */
static void locate(void *owner, uint64_t offset, struct block *block)
{
    const struct direct_file *file = file_at(owner, offset);
    uint64_t end = file->start + file->source.size;
    block->entry.key = offset < end ? offset - offset % BLOCK_SIZE : offset;
    block->size = offset < end ? min_u64(BLOCK_SIZE, end - block->entry.key) : 1;
}

static int load(void *owner, struct block *block, struct error *err)
{
    struct direct *direct = owner;
    struct direct_file *file = file_at(direct, block->entry.key);
    uint64_t offset = block->entry.key - file->start;
    if (offset >= file->source.size)
        return fail(err, ERANGE, "the file has ended");
    block->data = pool_take(&direct->buffers);
    if (!block->data)
        return fail_memory(err);
    if (read_sectors(file, block->data, block->size, offset, err) == 0)
        return 0;
    pool_give_back(&direct->buffers, block->data);
    return -1;
}

static void drop(void *owner, struct block *first)
{
    for (struct block *block = first; block; block = block->newer)
        pool_give_back(&((struct direct *)owner)->buffers, block->data);
}

static int direct_read(struct source *source, void *out, size_t size, uint64_t offset,
                       struct error *err)
{
    size_t skipped = offset % SECTOR;
    AUTO(free) uint8_t *sectors = aligned_alloc(SECTOR, round_up(skipped + size, SECTOR));
    if (!sectors)
        return fail_memory(err);
    TRY(read_sectors((struct direct_file *)source, sectors, skipped + size, offset - skipped, err));
    memcpy(out, sectors + skipped, size);
    return 0;
}

static int direct_lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                       struct error *err)
{
    const struct direct_file *file = (struct direct_file *)source;
    struct block *block;
    TRY(blocks_get(file->direct->blocks, size, file->start + offset, true, &block, err));
    if (block)
        block_lend(block, size, file->start + offset, loan);
    return 0;
}

static void direct_reclaim(struct source *source, struct loan *loan)
{
    blocks_release(((struct direct_file *)source)->direct->blocks, loan->token);
}

static void direct_close(struct source *source)
{
    struct direct_file *file = (struct direct_file *)source;
    close_at_exit(&file->fd);
    source_close(file->file);
    free(file);
}

static const struct source_ops direct_ops = {
    .read = direct_read,
    .lend = direct_lend,
    .reclaim = direct_reclaim,
    .close = direct_close,
};

/* A filesystem may take the flag and refuse the read. */
static int try_file(struct direct_file *file)
{
    struct error err;
    uint8_t sample;
    if (source_file(file->file) < 0 || file->source.size > STRETCH / 2)
        return EOPNOTSUPP;
    file->fd = open(path_of_fd(source_file(file->file)).text, O_RDONLY | O_DIRECT | O_CLOEXEC);
    if (file->fd < 0)
        return errno;
    return direct_read(&file->source, &sample, file->source.size ? 1 : 0, 0, &err) ? err.code : 0;
}

/* Gives what is known of `source` or, if nothing is and there is `*new`, takes that over. */
static int enter(struct direct *direct, const struct source *source, struct source **new,
                 struct direct_file **out, struct error *err)
{
    LOCK(&direct->mutex);
    size_t count = LIST_COUNT(struct direct_file *, &direct->by_stretch);
    *out = file_of_entry(map_find(&direct->by_source, (uintptr_t)source));
    if (*out || !*new)
        return 0;
    if (count == MAX_FILES)
        return fail(err, EMFILE, "too many files have been read with O_DIRECT");
    *out = (struct direct_file *)*new;
    (*out)->start = count * STRETCH;
    (*out)->entry.key = (uintptr_t)source;
    LIST_ADD(&direct->by_stretch, *out);
    TRY(bytes_check(&direct->by_stretch, err));
    *new = NULL;
    return map_add(&direct->by_source, &(*out)->entry, err);
}

int direct_source(struct direct *direct, struct source *file, struct source **out,
                  struct error *err)
{
    AUTO(source_close) struct source *new = NULL;
    struct direct_file *found;
    TRY(enter(direct, file, &new, &found, err));
    if (!found) {
        NEW(found, 1, err);
        *found = (struct direct_file){.direct = direct, .file = source_share(file), .fd = -1};
        source_init(new = &found->source, &direct_ops, file->size);
        found->refusal = try_file(found);
        TRY(enter(direct, file, &new, &found, err));
    }
    if ((errno = found->refusal))
        return fail_errno(err, "cannot read the source with O_DIRECT");
    *out = &found->source;
    return 0;
}

int direct_new(struct direct **out, struct error *err)
{
    AUTO(free) struct direct *direct = NULL;
    NEW(direct, 1, err);
    pthread_mutex_init(&direct->mutex, NULL);
    pool_init(&direct->buffers, BLOCK_SIZE);
    struct block_store store = {
        .owner = direct,
        .locate = locate,
        .load = load,
        .drop = drop,
        .read_once = true,
        .size = MAX_FILES * STRETCH,
        .budget = BUDGET,
        .window = WINDOW,
        .workers = WORKERS,
    };
    TRY(blocks_new(&store, &direct->blocks, err));
    *out = TAKE(direct);
    return 0;
}

void direct_free(struct direct *direct)
{
    if (!direct)
        return;
    blocks_free(direct->blocks);
    map_free(&direct->by_source, NULL);
    LIST_EACH(struct direct_file *, file, &direct->by_stretch)
        source_close(&(*file)->source);
    bytes_free(&direct->by_stretch);
    pool_free(&direct->buffers);
    free(direct);
}
