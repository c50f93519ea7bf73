#include "codec/cache/copy.h"

#include <xxhash.h>

#include "codec/cache/cached.h"
#include "codec/cache/entry.h"
#include "codec/cache/pace.h"
#include "codec/cache/room.h"

#define LONG_FILL_MS 1000

struct copy {
    struct block_source base;
    struct producer producer;
    struct cache_entry entry;
    atomic_bool complete; /* It has been, once. Until then nothing on the disk is believed. */
    struct bytes digests; /* Of each block, if this process made it complete; 0 once forgotten. */
    bool is_checked;
    pthread_mutex_t refill_mutex;
    uint64_t resting_until; /* Lasting damage must not keep a large copy filling for ever. */
};

struct filling {
    struct copy *copy;
    uint8_t *block;
    uint64_t size;
    bool deferred;
};

static int fail_different(struct error *err)
{
    return fail(err, ESTALE, "the data has changed since it was first read; mount it again");
}

/* Stores the block that ends where the filling is now. */
static int store_block(struct filling *filling, struct error *err)
{
    struct copy *copy = filling->copy;
    struct extent place = block_of_size(CACHE_BLOCK, filling->size, filling->size - 1);
    size_t number = place.offset / CACHE_BLOCK;
    uint64_t digest = XXH3_64bits(filling->block, place.size);
    if (!copy->complete)
        LIST_ADD(&copy->digests, digest);
    TRY(bytes_check(&copy->digests, err));
    if (filling->size > copy->entry.size)
        return fail_different(err);
    uint64_t *known = copy->digests.size ? LIST_ITEMS(uint64_t, &copy->digests) + number : &digest;
    if (*known && *known != digest)
        return fail_different(err);
    *known = digest;
    copy->entry.folder->fetched_bytes += place.size;
    return entry_write(&copy->entry, &filling->block, place.size, place.offset, err);
}

static int take_piece(void *context, struct span piece, struct error *err)
{
    struct filling *filling = context;
    for (struct cursor in = {piece, false}; in.rest.size;) {
        size_t held = filling->size % CACHE_BLOCK;
        struct span part = cursor_take(&in, min_u64(in.rest.size, CACHE_BLOCK - held));
        memcpy(filling->block + held, part.data, part.size);
        filling->size += part.size;
        if (filling->size % CACHE_BLOCK == 0)
            TRY(store_block(filling, err));
    }
    return 0;
}

struct consumer filling_start(struct filling *filling)
{
    filling->size = 0;
    filling->deferred = false;
    if (!filling->copy->complete)
        filling->copy->digests.size = 0;
    return (struct consumer){.take = take_piece, .context = filling};
}

int filling_expect(const struct filling *filling, uint64_t size, struct error *err)
{
    return cache_check_room(filling->copy->entry.folder, size, err);
}

void filling_defer(struct filling *filling, uint64_t size)
{
    filling->size = size;
    filling->deferred = true;
}

/* The caller has pinned the entry, or its end could evict its start. */
static int fill(struct copy *copy, struct error *err)
{
    AUTO(free) uint8_t *block = aligned_alloc(SECTOR, CACHE_BLOCK);
    struct filling filling = {.copy = copy, .block = block};
    if (!block)
        return fail_memory(err);
    TRY(copy->producer.produce(copy->producer.context, &filling, err));
    if (!filling.deferred && filling.size % CACHE_BLOCK)
        TRY(store_block(&filling, err));
    if (copy->entry.size == NOT_SET)
        copy->entry.size = filling.size;
    if (filling.size != copy->entry.size)
        return fail_different(err);
    if (!filling.deferred) {
        TRY(entry_describe(&copy->entry, span_of(""), err));
        copy->complete = true;
    }
    return 0;
}

static bool restore(struct copy *copy, struct block *block)
{
    return copy->complete && entry_read(&copy->entry, block->data, block->size, block->entry.key);
}

static void unpin(struct cache_entry *entry)
{
    entry_pin(entry, false);
}

DEFINE_AUTO(unpin)

static int refill(struct copy *copy, struct block *block, struct error *err)
{
    TRY(wait_lock(&copy->refill_mutex, UINT64_MAX, err));
    AUTO(pthread_mutex_unlock) pthread_mutex_t *held = &copy->refill_mutex;
    AUTO(unpin) struct cache_entry *pinned = &copy->entry;
    entry_pin(pinned, true);
    if (restore(copy, block))
        return 0;
    uint64_t started = clock_ms();
    TRY(fill(copy, err));
    if (clock_ms() > started + LONG_FILL_MS)
        copy->resting_until = clock_ms() + 10 * (clock_ms() - started);
    return restore(copy, block) ? 0
                                : fail(err, EIO, "the cache %s does not keep what is written to it",
                                       copy->entry.folder->path);
}

static struct extent locate(struct source *source, uint64_t offset)
{
    return block_of_size(CACHE_BLOCK, source->size, offset);
}

static int load(struct source *source, struct run *run, struct error *err)
{
    struct copy *copy = (struct copy *)source;
    TRY(block_allocate(run_next(run), err));
    if (!restore(copy, run_next(run)))
        TRY(refill(copy, run_next(run), err));
    run_advance(run);
    return 0;
}

/* Any block may have come wrong, so none is held to what it was: the checksums that found this one
 * keep the others right. */
static bool copy_forget(struct source *source, struct extent range)
{
    struct copy *copy = (struct copy *)source;
    struct error ignored;
    if (!copy->producer.forget || wait_lock(&copy->refill_mutex, UINT64_MAX, &ignored) != 0)
        return false;
    AUTO(pthread_mutex_unlock) pthread_mutex_t *held = &copy->refill_mutex;
    if (clock_ms() < copy->resting_until || !copy->producer.forget(copy->producer.context))
        return false;
    LIST_EACH(uint64_t, digest, &copy->digests)
        *digest = 0;
    for (uint64_t offset = locate(source, range.offset).offset; offset < range.offset + range.size;
         offset += CACHE_BLOCK)
        entry_forget(&copy->entry, offset);
    blocks_forget(&copy->base.blocks, range);
    return true;
}

static int copy_audit(struct source *source, struct extent range, bool *covered, struct error *err)
{
    (void)range, (void)err;
    *covered = ((struct copy *)source)->is_checked;
    return 0;
}

static int copy_describe(struct source *source, json_t *status, struct error *err)
{
    struct copy *copy = (struct copy *)source;
    TRY(cache_describe(copy->entry.folder, status, err));
    return copy->producer.describe ? copy->producer.describe(copy->producer.context, status, err)
                                   : 0;
}

static void copy_close(struct source *source)
{
    struct copy *copy = (struct copy *)source;
    block_source_stop(&copy->base);
    blocks_free(&copy->base.blocks);
    entry_close(&copy->entry);
    bytes_free(&copy->digests);
    copy->producer.close(copy->producer.context);
    free(copy);
}

static const struct block_kind copy_kind = {
    {
        .lend = block_source_lend,
        .reclaim = block_source_reclaim,
        .backing = backing_in_cache,
        .forget = copy_forget,
        .audit = copy_audit,
        .describe = copy_describe,
        .close = copy_close,
    },
    {locate, load},
    &cache_memory,
    &cache_prefetch,
};

/* `about` has a size only once the copy has been complete. */
static int find_or_fill(struct copy *copy, bool trusted, struct error *err)
{
    AUTO_BYTES struct bytes content = {0};
    struct about about;
    if (trusted && about_read(copy->entry.folder, copy->entry.name.text, &content, &about) &&
        about.size <= MAX_SOURCE_SIZE) {
        copy->entry.size = about.size;
        copy->complete = true;
        return 0;
    }
    entry_pin(&copy->entry, true);
    int result = fill(copy, err);
    if (result != 0)
        entry_remove(&copy->entry);
    entry_pin(&copy->entry, false);
    return result;
}

int copy_open(const struct copy_setup *setup, struct producer producer, struct source **out,
              struct error *err)
{
    AUTO(cache_folder_close) struct cache_folder *folder = NULL;
    struct copy *copy = allocate_zeroed(1, sizeof *copy);
    if (!copy) {
        producer.close(producer.context);
        return fail_memory(err);
    }
    AUTO(source_close) struct source *source = &copy->base.source;
    block_source_init(&copy->base, &copy_kind, 0);
    pthread_mutex_init(&copy->refill_mutex, NULL);
    copy->base.stride = DISK_STRIDE;
    copy->producer = producer;
    copy->is_checked = setup->is_checked;
    TRY(cache_folder_open(setup->options, &folder, err));
    TRY(entry_open(&copy->entry, folder, setup->identity, setup->label, NOT_SET, err));
    copy->entry.may_exceed = setup->may_exceed;
    TRY(find_or_fill(copy, cache_is_trusted(setup->options), err));
    source->size = copy->entry.size;
    *out = TAKE(source);
    return 0;
}

uint64_t copy_next_missing(struct source *source, uint64_t offset)
{
    struct copy *copy = (struct copy *)source;
    return copy->complete ? entry_next_missing(&copy->entry, offset) : offset;
}

static int describe_source(void *source, json_t *status, struct error *err)
{
    return source_describe(source, status, err);
}

static void close_source(void *source)
{
    source_close(source);
}

/* An origin keeps nothing, and so has nothing to forget. */
static bool forget_source(void *context)
{
    struct source *source = context;
    return source->ops->fetch || source_forget(source, (struct extent){0, source->size});
}

struct producer producer_over(struct source *source,
                              int (*produce)(void *, struct filling *, struct error *))
{
    return (struct producer){produce, describe_source, close_source, source, forget_source};
}
