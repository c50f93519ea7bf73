#include "codec/source/blocks.h"

#include "codec/source/readers.h"

enum { MAX_WORKERS = 32 };
#define WORKER_IDLE_MS 500

struct worker {
    struct blocks *blocks;
    pthread_t thread;
    enum { WORKER_ABSENT, WORKER_RUNNING, WORKER_LEFT } state;
};

struct blocks {
    struct block_store store;
    pthread_mutex_t mutex;
    pthread_cond_t changed, wanted;
    struct map by_offset;
    struct block order; /* A ring: `newer` of this is the oldest block. */
    struct block_counts counts;
    size_t held_count;
    struct readers readers;
    struct reader preload;
    struct worker workers[MAX_WORKERS];
    atomic_bool closing;
};

static void unlink_block(struct block *block)
{
    block->older->newer = block->newer;
    block->newer->older = block->older;
}

static void link_newest(struct blocks *blocks, struct block *block)
{
    block->older = blocks->order.older;
    block->newer = &blocks->order;
    block->older->newer = block->newer->older = block;
}

static struct block place_of(const struct blocks *blocks, uint64_t offset)
{
    struct block place = {0};
    blocks->store.locate(blocks->store.owner, offset, &place);
    return place;
}

static int insert(struct blocks *blocks, const struct block *place, struct block **out,
                  struct error *err)
{
    AUTO(free) struct block *block = NULL;
    NEW(block, 1, err);
    *block = *place;
    TRY(map_add(&blocks->by_offset, &block->entry, err));
    blocks->counts.held_bytes += block->size;
    blocks->held_count++;
    *out = TAKE(block);
    return 0;
}

static void uncount(struct blocks *blocks, const struct block *block)
{
    blocks->counts.held_bytes -= block->size;
    blocks->held_count--;
}

static void forget(struct blocks *blocks, struct block *block)
{
    map_remove(&blocks->by_offset, &block->entry);
    free(block);
    pthread_cond_broadcast(&blocks->changed);
}

/* Moves a block, and those bound to it, to `victims`, unless one of them is in use. */
static bool take_out(struct blocks *blocks, struct block *block, struct block **victims)
{
    uint64_t start = block->entry.key;
    uint64_t end = start + block->size;
    if (blocks->store.bound_with)
        blocks->store.bound_with(blocks->store.owner, block, &start, &end);
    for (uint64_t at = start; at < end; at += block->size) {
        block = map_find(&blocks->by_offset, at);
        if (!block || block->pins || block->state != BLOCK_READY)
            return false;
    }
    for (uint64_t at = start; at < end; at += block->size) {
        block = map_find(&blocks->by_offset, at);
        unlink_block(block);
        uncount(blocks, block);
        block->state = BLOCK_DROPPING;
        block->newer = *victims;
        *victims = block;
    }
    return true;
}

/* Tiny blocks cost their bookkeeping as well, so their number is bounded too. */
static bool over(const struct blocks *blocks, uint64_t size)
{
    return blocks->counts.held_bytes > size || blocks->held_count > max_u64(size / (4 * KIB), 16);
}

/* Blocks in use are passed over, so they can exceed the budget: by one for each reader at most. */
static struct block *take_oldest(struct blocks *blocks, uint64_t target)
{
    struct block *victims = NULL;
    for (size_t tries = blocks->by_offset.count; tries && over(blocks, target); tries--) {
        struct block *oldest = blocks->order.newer;
        if (oldest != &blocks->order && !take_out(blocks, oldest, &victims)) {
            unlink_block(oldest);
            link_newest(blocks, oldest);
        }
    }
    return victims;
}

static struct block *choose_victims(struct blocks *blocks)
{
    uint64_t budget = blocks->store.budget;
    return over(blocks, budget)
               ? take_oldest(blocks, blocks->store.persistent ? budget - budget / 16 : budget)
               : NULL;
}

/* Called with the lock held, which it gives up meanwhile. */
static void drop(struct blocks *blocks, struct block *victims)
{
    if (!victims)
        return;
    pthread_mutex_unlock(&blocks->mutex);
    blocks->store.drop(blocks->store.owner, victims);
    pthread_mutex_lock(&blocks->mutex);
    for (struct block *next; victims; victims = next) {
        next = victims->newer;
        forget(blocks, victims);
    }
}

/* Called with the lock held, which it gives up meanwhile. A block that fails leaves no trace, so
 * whoever waited for it makes an attempt of their own. */
static int load(struct blocks *blocks, const struct block *place, struct block **out,
                struct error *err)
{
    struct block *block;
    TRY(insert(blocks, place, &block, err));
    drop(blocks, choose_victims(blocks));
    pthread_mutex_unlock(&blocks->mutex);
    int result = blocks->store.load(blocks->store.owner, block, err);
    pthread_mutex_lock(&blocks->mutex);
    if (result != 0) {
        uncount(blocks, block);
        forget(blocks, block);
        return -1;
    }
    block->state = BLOCK_READY;
    blocks->counts.loaded_bytes += block->size;
    link_newest(blocks, block);
    pthread_cond_broadcast(&blocks->changed);
    *out = block;
    return 0;
}

static void prefetch_one(struct blocks *blocks, struct reader *reader)
{
    struct block place = place_of(blocks, reader->ahead);
    struct block *block;
    struct error err;
    reader->ahead = place.entry.key + place.size;
    if (map_find(&blocks->by_offset, place.entry.key) || load(blocks, &place, &block, &err) == 0)
        return;
    /* A reader will meet the error itself. A preload outlasts an outage, and nothing else. */
    if (reader == &blocks->preload && err.code == ETIMEDOUT)
        reader->ahead = min_u64(reader->ahead, place.entry.key);
    else
        reader->goal = 0;
}

/* A worker leaves when there has been nothing to do, so that idle sources cost no threads. */
static void *prefetch(void *argument)
{
    struct worker *worker = argument;
    struct blocks *blocks = worker->blocks;
    struct error ignored;
    interrupt_set(interrupt_on_flag(&blocks->closing));
    LOCK(&blocks->mutex);
    for (uint64_t busy_at = clock_ms(); !blocks->closing;) {
        struct reader *reader = readers_neediest(&blocks->readers);
        if (!reader && blocks->preload.ahead < blocks->preload.goal)
            reader = &blocks->preload;
        if (reader) {
            pthread_cond_signal(&blocks->wanted); /* There may be more: wake the next worker. */
            prefetch_one(blocks, reader);
            busy_at = clock_ms();
        } else if (clock_ms() < busy_at + WORKER_IDLE_MS) {
            wait_signal(&blocks->wanted, &blocks->mutex, &ignored);
        } else {
            break;
        }
    }
    worker->state = WORKER_LEFT;
    return NULL;
}

/* Workers start when they are needed. If one cannot, readers just load more for themselves. */
static void wake_workers(struct blocks *blocks)
{
    struct error ignored;
    for (unsigned i = 0; i < min_u64(blocks->store.workers, MAX_WORKERS); i++) {
        struct worker *worker = &blocks->workers[i];
        if (worker->state == WORKER_RUNNING)
            continue;
        if (worker->state == WORKER_LEFT)
            pthread_join(worker->thread, NULL);
        worker->blocks = blocks;
        worker->state = thread_start(&worker->thread, prefetch, worker, &ignored) == 0
                            ? WORKER_RUNNING
                            : WORKER_ABSENT;
    }
    pthread_cond_signal(&blocks->wanted);
}

static struct block *pin(struct blocks *blocks, struct block *block)
{
    block->pins++;
    unlink_block(block);
    link_newest(blocks, block);
    return block;
}

int blocks_get(struct blocks *blocks, size_t size, uint64_t offset, bool if_sequential,
               struct block **out, struct error *err)
{
    struct block place = place_of(blocks, offset);
    uint64_t deadline =
        blocks->store.patience_ms ? clock_ms() + blocks->store.patience_ms : UINT64_MAX;
    LOCK(&blocks->mutex);
    size = min_u64(size, place.entry.key + place.size - offset);
    bool sequential = readers_note(&blocks->readers, size, offset);
    if (sequential && readers_neediest(&blocks->readers))
        wake_workers(blocks);

    struct block *block;
    while ((block = map_find(&blocks->by_offset, place.entry.key)) && block->state != BLOCK_READY) {
        if (clock_ms() >= deadline)
            return fail(err, ETIMEDOUT, "no data in time");
        TRY(wait_signal(&blocks->changed, &blocks->mutex, err));
    }
    if (!block && (sequential || !if_sequential))
        TRY(load(blocks, &place, &block, err));
    if (block)
        block->bytes_read += size;
    *out = block ? pin(blocks, block) : NULL;
    return 0;
}

struct block *blocks_peek(struct blocks *blocks, uint64_t offset)
{
    LOCK(&blocks->mutex);
    struct block *block = map_find(&blocks->by_offset, place_of(blocks, offset).entry.key);
    return block && block->state == BLOCK_READY ? pin(blocks, block) : NULL;
}

void blocks_release(struct blocks *blocks, struct block *block)
{
    struct block *spent = NULL;
    LOCK(&blocks->mutex);
    block->pins--;
    if (blocks->store.read_once && block->bytes_read >= block->size)
        take_out(blocks, block, &spent);
    drop(blocks, spent);
}

bool blocks_shed(struct blocks *blocks, uint64_t size)
{
    LOCK(&blocks->mutex);
    drop(blocks,
         take_oldest(blocks, blocks->counts.held_bytes - min_u64(blocks->counts.held_bytes, size)));
    return !blocks->counts.held_bytes;
}

void block_lend(struct block *block, size_t size, uint64_t offset, struct loan *loan)
{
    size_t skipped = offset - block->entry.key;
    *loan = (struct loan){.size = min_u64(size, block->size - skipped),
                          .data = (uint8_t *)block->data + skipped,
                          .token = block};
}

int blocks_restore(struct blocks *blocks, uint64_t offset, struct error *err)
{
    struct block place = place_of(blocks, offset);
    struct block *block;
    LOCK(&blocks->mutex);
    TRY(insert(blocks, &place, &block, err));
    block->state = BLOCK_READY;
    link_newest(blocks, block);
    return 0;
}

void blocks_preload(struct blocks *blocks, uint64_t size)
{
    const struct block_store *store = &blocks->store;
    LOCK(&blocks->mutex);
    blocks->preload.goal = size <= store->budget ? size : place_of(blocks, store->budget).entry.key;
    wake_workers(blocks);
}

struct block_counts blocks_count(struct blocks *blocks)
{
    LOCK(&blocks->mutex);
    return blocks->counts;
}

int blocks_new(const struct block_store *store, struct blocks **out, struct error *err)
{
    struct blocks *blocks;
    NEW(blocks, 1, err);
    blocks->store = *store;
    pthread_mutex_init(&blocks->mutex, NULL);
    pthread_cond_init(&blocks->changed, NULL);
    pthread_cond_init(&blocks->wanted, NULL);
    blocks->order.older = blocks->order.newer = &blocks->order;
    /* A block fetched ahead must survive until it is read, while as much again is read before. */
    blocks->readers.window = min_u64(store->window, store->budget / 4);
    blocks->readers.limit = store->size;
    *out = blocks;
    return 0;
}

void blocks_stop(struct blocks *blocks)
{
    if (!blocks || blocks->closing)
        return;
    pthread_t threads[MAX_WORKERS];
    size_t count = 0;
    pthread_mutex_lock(&blocks->mutex);
    blocks->closing = true;
    for (size_t i = 0; i < MAX_WORKERS; i++)
        if (blocks->workers[i].state != WORKER_ABSENT)
            threads[count++] = blocks->workers[i].thread;
    pthread_cond_broadcast(&blocks->wanted);
    pthread_mutex_unlock(&blocks->mutex);
    while (count)
        pthread_join(threads[--count], NULL);
}

void blocks_free(struct blocks *blocks)
{
    if (!blocks)
        return;
    blocks_stop(blocks);
    blocks->order.older->newer = NULL;
    if (!blocks->store.persistent)
        blocks->store.drop(blocks->store.owner, blocks->order.newer);
    map_free(&blocks->by_offset, free);
    free(blocks);
}
