#include "codec/source/blocks.h"

static struct pool *pool_of(const struct block *block)
{
    struct pool *pool = &block->blocks->memory->buffers;
    return block->size <= pool->buffer_size && block->size > pool->buffer_size / 2 ? pool : NULL;
}

static uint64_t cost_of(const struct block *block)
{
    return pool_of(block) ? pool_of(block)->buffer_size : round_up(block->size, SECTOR) + SECTOR;
}

static void destroy(void *record)
{
    struct block *block = record;
    block->blocks->memory->held -= block->allocation ? cost_of(block) : 0;
    if (block->allocation && pool_of(block))
        pool_give_back(pool_of(block), block->allocation);
    else
        free(block->allocation);
    pthread_cond_destroy(&block->loaded);
    free(block);
}

static void pin(struct block *block)
{
    if (!block->pins++)
        TAILQ_REMOVE(&block->blocks->memory->unpinned, block, link);
}

static void unpin(struct block *block)
{
    struct block_memory *memory = block->blocks->memory;
    if (--block->pins)
        return;
    if (block->state == BLOCK_READY && !(memory->read_once && block->bytes_read >= block->size)) {
        TAILQ_INSERT_TAIL(&memory->unpinned, block, link);
        return;
    }
    if (block->state == BLOCK_READY)
        map_remove(&block->blocks->by_offset, &block->entry);
    destroy(block);
}

void block_pin(struct block *block)
{
    LOCK(&block->blocks->memory->mutex);
    pin(block);
}

void block_unpin(struct block *block)
{
    LOCK(&block->blocks->memory->mutex);
    unpin(block);
}

static void make_room(struct block_memory *memory, uint64_t size)
{
    LOCK(&memory->mutex);
    memory->held += size;
    struct block *oldest = TAILQ_FIRST(&memory->unpinned);
    for (struct block *next; oldest && memory->held > memory->budget; oldest = next) {
        next = TAILQ_NEXT(oldest, link);
        TAILQ_REMOVE(&memory->unpinned, oldest, link);
        map_remove(&oldest->blocks->by_offset, &oldest->entry);
        destroy(oldest);
    }
}

/* Not with aligned_alloc(), which cannot use a freed block again for another of its size. */
int block_allocate(struct block *block, struct error *err)
{
    if (block->allocation)
        return 0;
    make_room(block->blocks->memory, cost_of(block));
    uint8_t *start = pool_of(block) ? pool_take(pool_of(block)) : malloc(cost_of(block));
    if (!start) {
        block->blocks->memory->held -= cost_of(block);
        return fail_memory(err);
    }
    block->allocation = start;
    block->data = start + -(uintptr_t)start % SECTOR;
    return 0;
}

/* The run has a pin on each block until it has advanced past it. */
static int extend_run(struct blocks *blocks, struct extent place, struct run *run,
                      struct error *err)
{
    AUTO(free) struct block *block = NULL;
    NEW(block, 1, err);
    *block =
        (struct block){.entry.key = place.offset, .size = place.size, .blocks = blocks, .pins = 1};
    TRY(map_add(&blocks->by_offset, &block->entry, err));
    pthread_cond_init(&block->loaded, NULL);
    run->blocks[run->count++] = TAKE(block);
    return 0;
}

void run_advance(struct run *run)
{
    struct block *block = run->blocks[run->done++];
    LOCK(&block->blocks->memory->mutex);
    block->state = BLOCK_READY;
    pthread_cond_broadcast(&block->loaded);
    unpin(block);
}

/* Those who wait share a timeout, which they have sat through too. After any other failure they
 * make an attempt of their own. */
static void abandon_run(struct blocks *blocks, struct run *run, const struct error *cause)
{
    LOCK(&blocks->memory->mutex);
    if (cause->code == ETIMEDOUT)
        blocks->memory->timeout = *cause;
    for (; run->done < run->count; run->done++) {
        struct block *block = run_next(run);
        block->state = cause->code == ETIMEDOUT ? BLOCK_TIMED_OUT : BLOCK_FAILED;
        map_remove(&blocks->by_offset, &block->entry);
        pthread_cond_broadcast(&block->loaded);
        unpin(block);
    }
}

int blocks_load(struct blocks *blocks, struct run *run, struct error *err)
{
    while (run->done < run->count)
        if (blocks->ops->load(blocks->owner, run, err) != 0) {
            abandon_run(blocks, run, err);
            return -1;
        }
    return 0;
}

uint64_t blocks_plan(struct blocks *blocks, struct extent range, struct run *run)
{
    struct error ignored; /* Without memory, the block is left to its reader. */
    uint64_t offset = range.offset;
    LOCK(&blocks->memory->mutex);
    while (offset < range.offset + range.size && run->count < LONGEST_RUN) {
        struct extent place = blocks->ops->locate(blocks->owner, offset);
        bool taken = !map_find(&blocks->by_offset, place.offset) &&
                     extend_run(blocks, place, run, &ignored) == 0;
        offset = place.offset + place.size;
        if (!taken && run->count)
            break;
    }
    return offset;
}

static int await_block(struct block *block, struct error *err)
{
    struct block_memory *memory = block->blocks->memory;
    while (block->state == BLOCK_LOADING)
        TRY(wait_signal(&block->loaded, &memory->mutex, err));
    if (block->state != BLOCK_TIMED_OUT)
        return 0;
    *err = memory->timeout;
    return -1;
}

/* Pins the block. If it is missing, it is put in `run` to be loaded; or, without a `run`, `*out` is
 * NULL. */
static int find_block(struct blocks *blocks, struct extent place, struct run *run,
                      struct block **out, struct error *err)
{
    struct block *block;
    LOCK(&blocks->memory->mutex);
    while ((block = map_find(&blocks->by_offset, place.offset))) {
        pin(block);
        int result = await_block(block, err);
        if (result == 0 && block->state == BLOCK_READY)
            break;
        unpin(block);
        TRY(result);
    }
    if (!block && run) {
        TRY(extend_run(blocks, place, run, err));
        pin(block = run_next(run));
    }
    *out = block;
    return 0;
}

int blocks_lend(struct blocks *blocks, size_t size, uint64_t offset, bool may_load,
                struct loan *loan, struct error *err)
{
    struct extent place = blocks->ops->locate(blocks->owner, offset);
    struct run run = {0};
    struct block *block;
    size = min_u64(size, place.offset + place.size - offset);
    TRY(find_block(blocks, place, may_load ? &run : NULL, &block, err));
    if (!block)
        return 0;
    if (blocks_load(blocks, &run, err) != 0) {
        block_unpin(block);
        return -1;
    }
    if (block->size < offset - place.offset + size) { /* It has been cut since it was located. */
        block_unpin(block);
        return 0;
    }
    *loan = (struct loan){size, block->data + (offset - place.offset), .token = block};
    return 0;
}

void blocks_reclaim(const struct loan *loan)
{
    struct block *block = loan->token;
    LOCK(&block->blocks->memory->mutex);
    block->bytes_read += loan->size;
    unpin(block);
}

static void forget_block(struct blocks *blocks, uint64_t offset)
{
    LOCK(&blocks->memory->mutex);
    struct block *block = map_find(&blocks->by_offset, offset);
    if (!block || block->state != BLOCK_READY)
        return;
    pin(block);
    block->state = BLOCK_FORGOTTEN;
    map_remove(&blocks->by_offset, &block->entry);
    unpin(block);
}

void blocks_forget(struct blocks *blocks, struct extent range)
{
    for (uint64_t offset = range.offset; offset < range.offset + range.size;) {
        struct extent place = blocks->ops->locate(blocks->owner, offset);
        forget_block(blocks, place.offset);
        offset = place.offset + place.size;
    }
}

static void discard(void *record)
{
    pin(record);
    destroy(record);
}

void blocks_free(struct blocks *blocks)
{
    LOCK(&blocks->memory->mutex);
    map_free(&blocks->by_offset, discard);
}
