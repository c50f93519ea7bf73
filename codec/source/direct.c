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

struct direct {
    struct source source;
    struct source *file;
    int fd;
    struct blocks *blocks;
    struct pool buffers;
};

/* `out` and `offset` are aligned, and `out` has room to the end of the last sector. */
static int read_sectors(struct direct *direct, uint8_t *out, size_t size, uint64_t offset,
                        struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t got =
            pread(direct->fd, out + done, round_up(size - done, SECTOR), (off_t)(offset + done));
        if (got < 0)
            return fail_errno(err, "cannot read at byte %" PRIu64, offset + done);
        done += (size_t)got;
        if (done < size && (got == 0 || done % SECTOR))
            return fail(err, EIO, "the file was truncated while in use");
    }
    return source_check(direct->file, err);
}

static void locate(void *owner, uint64_t offset, struct block *block)
{
    struct direct *direct = owner;
    block->entry.key = offset - offset % BLOCK_SIZE;
    block->size = min_u64(BLOCK_SIZE, direct->source.size - block->entry.key);
}

static int load(void *owner, struct block *block, struct error *err)
{
    struct direct *direct = owner;
    block->data = pool_take(&direct->buffers);
    if (!block->data)
        return fail_memory(err);
    if (read_sectors(direct, block->data, block->size, block->entry.key, err) == 0)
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
    TRY(read_sectors((struct direct *)source, sectors, skipped + size, offset - skipped, err));
    memcpy(out, sectors + skipped, size);
    return 0;
}

static int direct_lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                       struct error *err)
{
    struct block *block;
    TRY(blocks_get(((struct direct *)source)->blocks, size, offset, true, &block, err));
    if (block)
        block_lend(block, size, offset, loan);
    return 0;
}

static void direct_reclaim(struct source *source, struct loan *loan)
{
    blocks_release(((struct direct *)source)->blocks, loan->token);
}

static void direct_close(struct source *source)
{
    struct direct *direct = (struct direct *)source;
    blocks_free(direct->blocks);
    pool_free(&direct->buffers);
    close_at_exit(&direct->fd);
    free(direct);
}

static const struct source_ops direct_ops = {
    .read = direct_read,
    .lend = direct_lend,
    .reclaim = direct_reclaim,
    .close = direct_close,
};

int direct_source_open(struct source *file, struct source **out, struct error *err)
{
    struct direct *direct;
    NEW(direct, 1, err);
    AUTO(source_close) struct source *source = &direct->source;
    source_init(source, &direct_ops, file->size);
    pool_init(&direct->buffers, BLOCK_SIZE);
    direct->file = file;
    direct->fd = open(path_of_fd(file->fd).text, O_RDONLY | O_DIRECT | O_CLOEXEC);
    if (direct->fd < 0)
        return fail_errno(err, "cannot open the source with O_DIRECT");

    uint8_t sample;
    TRY(direct_read(source, &sample, source->size ? 1 : 0, 0, err));
    struct block_store store = {
        .owner = direct,
        .locate = locate,
        .load = load,
        .drop = drop,
        .read_once = true,
        .size = source->size,
        .budget = BUDGET,
        .window = WINDOW,
        .workers = WORKERS,
    };
    TRY(blocks_new(&store, &direct->blocks, err));
    *out = TAKE(source);
    return 0;
}
