/* A cache folder holds one sparse file for each segment of the source, named by its offset, and
 * `0-map`: a byte for each block, 1 if the block is on the disk. A block
 * is entered there only after its data was synced, and struck out before its data goes. The map's
 * name sorts first, so that a folder whose removal was cut short has lost it. */
#include "codec/source/cache.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "codec/base/sort.h"
#include "codec/source/blocks.h"

#define MAP_NAME "0-map"
#define MAX_CACHED_SOURCE (64 * 1024 * GIB)
#define MAX_MAP_SIZE (256 * MIB)
#define WINDOW (64 * MIB)
#define SYNC_INTERVAL_MS 2000

struct segment {
    uint64_t start;
    uint64_t first_block;
    atomic_bool has_file;
    atomic_bool lent; /* Someone may have it mapped: it can be unlinked, but never changed. */
};

struct cache {
    struct source source;
    struct source *origin;
    struct cache_folder *folder;
    struct segment *segments; /* With one more that marks the end. */
    size_t segment_count, block_size;
    struct blocks *blocks;
    int map;
    pthread_mutex_t writing;

    pthread_mutex_t mutex;
    struct bytes unsynced, consumed; /* Offsets of blocks. */
    pthread_t syncer;
    bool syncing, closing;
    pthread_cond_t closed;
    _Atomic uint64_t write_failures;
};

static struct segment *segment_at(const struct cache *cache, uint64_t offset)
{
    return &cache->segments[count_up_to(cache->segments, cache->segment_count,
                                        sizeof *cache->segments, offset) -
                            1];
}

static struct short_text segment_name(const struct segment *segment)
{
    struct short_text name;
    snprintf(name.text, sizeof name.text, "at-%" PRIu64, segment->start);
    return name;
}

static int segment_open(const struct cache *cache, const struct segment *segment, int flags)
{
    return openat(cache->folder->fd, segment_name(segment).text, flags | O_CLOEXEC, 0600);
}

static void locate(void *owner, uint64_t offset, struct block *block)
{
    const struct cache *cache = owner;
    const struct segment *segment = segment_at(cache, offset);
    uint64_t position = (offset - segment->start) / cache->block_size;
    block->entry.key = segment->start + position * cache->block_size;
    block->size = min_u64(cache->block_size, segment[1].start - block->entry.key);
    block->number = segment->first_block + position;
}

/* A note that is lost for want of memory costs a later fetch, or some page cache. */
static void note(struct cache *cache, struct bytes *list, uint64_t offset)
{
    LOCK(&cache->mutex);
    LIST_ADD(list, offset);
}

/* One at a time, since the kernel would make the other writers of a file spin. A file that someone
 * has deleted is not made again: the blocks that it had would read as zeros. */
static int store_block(struct cache *cache, uint64_t offset, struct span data, struct error *err)
{
    struct segment *segment = segment_at(cache, offset);
    LOCK(&cache->writing);
    AUTO(close) int fd = segment_open(cache, segment, O_WRONLY | (segment->has_file ? 0 : O_CREAT));
    if (fd < 0)
        return fail_errno(err, "cannot open");
    segment->has_file = true;
    return write_at(fd, data, offset - segment->start, err);
}

static int load(void *owner, struct block *block, struct error *err)
{
    struct cache *cache = owner;
    AUTO_BYTES struct bytes data = {0};
    TRY(source_append(cache->origin, block->size, block->entry.key, &data, err));
    cache_folder_make_room(cache->folder, blocks_count(cache->blocks).held_bytes);
    if (store_block(cache, block->entry.key, bytes_span(&data), err) != 0) {
        cache->write_failures++;
        return fail(err, ENOSPC, "cannot write to the cache");
    }
    note(cache, &cache->unsynced, block->entry.key);
    return 0;
}

static void bound_with(void *owner, const struct block *block, uint64_t *start, uint64_t *end)
{
    const struct segment *segment = segment_at(owner, block->entry.key);
    if (segment->lent) {
        *start = segment->start;
        *end = segment[1].start;
    }
}

static bool mark(const struct cache *cache, const struct block *block, uint8_t present)
{
    return pwrite(cache->map, &present, 1, (off_t)block->number) == 1;
}

static void drop(void *owner, struct block *first)
{
    struct cache *cache = owner;
    bool struck = true;
    for (const struct block *block = first; block; block = block->newer)
        struck &= mark(cache, block, 0);
    if (!struck || fdatasync(cache->map) != 0)
        unlinkat(cache->folder->fd, MAP_NAME, 0);

    for (const struct block *block = first; block; block = block->newer) {
        struct segment *segment = segment_at(cache, block->entry.key);
        if (atomic_exchange(&segment->lent, false)) {
            unlinkat(cache->folder->fd, segment_name(segment).text, 0);
            segment->has_file = false;
        }
        AUTO(close) int fd = segment_open(cache, segment, O_WRONLY);
        if (fd >= 0)
            fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                      (off_t)(block->entry.key - segment->start), (off_t)block->size);
    }
}

/* Pinning the blocks first makes sure that the sync covers the very data that gets marked. */
static void sync_batch(struct cache *cache, const uint64_t *offsets, size_t count)
{
    struct block *pinned[64];
    const struct segment *segment = NULL;
    bool synced = false;
    for (size_t i = 0; i < count; i++)
        pinned[i] = blocks_peek(cache->blocks, offsets[i]);
    for (size_t i = 0; i < count; i++) {
        if (!pinned[i])
            continue;
        if (segment != segment_at(cache, offsets[i])) {
            segment = segment_at(cache, offsets[i]);
            AUTO(close) int fd = segment_open(cache, segment, O_WRONLY);
            synced = fd >= 0 && fdatasync(fd) == 0;
        }
        if (synced)
            mark(cache, pinned[i], 1);
        blocks_release(cache->blocks, pinned[i]);
    }
}

/* The mount's own page cache has what was read through us, so the file's copy can go. */
static void uncache(const struct cache *cache, uint64_t offset)
{
    const struct segment *segment = segment_at(cache, offset);
    AUTO(close) int fd = segment->lent ? -1 : segment_open(cache, segment, O_RDONLY);
    if (fd >= 0)
        posix_fadvise(fd, (off_t)(offset - segment->start), (off_t)cache->block_size,
                      POSIX_FADV_DONTNEED);
}

static void sync_all(struct cache *cache)
{
    pthread_mutex_lock(&cache->mutex);
    AUTO_BYTES struct bytes unsynced = cache->unsynced;
    AUTO_BYTES struct bytes consumed = cache->consumed;
    cache->unsynced = cache->consumed = (struct bytes){0};
    pthread_mutex_unlock(&cache->mutex);

    size_t count = LIST_COUNT(uint64_t, &unsynced);
    for (size_t done = 0; done < count; done += 64)
        sync_batch(cache, LIST_ITEMS(uint64_t, &unsynced) + done, min_u64(64, count - done));
    LIST_EACH(uint64_t, offset, &consumed)
        uncache(cache, *offset);
}

/* Returns whether the cache is still open. */
static bool wait_to_sync(struct cache *cache)
{
    struct error ignored;
    LOCK(&cache->mutex);
    for (uint64_t until = clock_ms() + SYNC_INTERVAL_MS; !cache->closing && clock_ms() < until;)
        wait_signal(&cache->closed, &cache->mutex, &ignored);
    return !cache->closing;
}

static void *keep_syncing(void *argument)
{
    for (bool open = true; open; sync_all(argument))
        open = wait_to_sync(argument);
    return NULL;
}

/* Lends nothing if the disk is full or the folder is gone; the read then goes to the origin. */
static int cache_lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                      struct error *err)
{
    struct cache *cache = (struct cache *)source;
    const struct segment *segment = segment_at(cache, offset);
    struct block *block;
    if (blocks_get(cache->blocks, size, offset, false, &block, err) != 0)
        return err->code == ENOSPC ? 0 : -1;
    int fd = segment_open(cache, segment, O_RDONLY);
    if (fd < 0) {
        blocks_release(cache->blocks, block);
        return 0;
    }
    size_t rest = block->entry.key + block->size - offset;
    if (size >= rest)
        note(cache, &cache->consumed, block->entry.key);
    *loan = (struct loan){
        .size = min_u64(size, rest), .fd = fd, .offset = offset - segment->start, .token = block};
    return 0;
}

static void cache_reclaim(struct source *source, struct loan *loan)
{
    close(loan->fd);
    blocks_release(((struct cache *)source)->blocks, loan->token);
}

static int cache_read(struct source *source, void *out, size_t size, uint64_t offset,
                      struct error *err)
{
    return source_read(((struct cache *)source)->origin, out, size, offset, err);
}

static int open_range(struct cache *cache, uint64_t size, uint64_t offset)
{
    struct segment *segment = segment_at(cache, offset);
    size_t count = segment[1].first_block - segment->first_block;
    if (segment->start != offset || segment[1].start != offset + size)
        return -1;

    AUTO(free) struct block **pinned = allocate_raw(count, sizeof(struct block *));
    size_t held = 0;
    while (pinned && held < count &&
           (pinned[held] = blocks_peek(cache->blocks, offset + held * cache->block_size)))
        held++;
    int fd = held == count ? segment_open(cache, segment, O_RDONLY) : -1;
    if (fd >= 0)
        segment->lent = true;
    while (held)
        blocks_release(cache->blocks, pinned[--held]);
    return fd;
}

static struct backing cache_backing(struct source *source, uint64_t size, uint64_t offset)
{
    return (struct backing){BACKING_CACHE,
                            size ? open_range((struct cache *)source, size, offset) : -1};
}

static int cache_describe(struct source *source, json_t *status, struct error *err)
{
    struct cache *cache = (struct cache *)source;
    TRY(cache_describe_folder(cache->folder, blocks_count(cache->blocks), cache->write_failures,
                              status, err));
    return source_describe(cache->origin, status, err);
}

static void cache_close(struct source *source)
{
    struct cache *cache = (struct cache *)source;
    pthread_mutex_lock(&cache->mutex);
    cache->closing = true;
    pthread_cond_signal(&cache->closed);
    pthread_mutex_unlock(&cache->mutex);
    if (cache->syncing)
        pthread_join(cache->syncer, NULL);
    blocks_free(cache->blocks);
    bytes_free(&cache->unsynced);
    bytes_free(&cache->consumed);
    close_at_exit(&cache->map);
    cache_folder_close(cache->folder);
    source_close(cache->origin);
    free(cache->segments);
    free(cache);
}

static const struct source_ops cache_ops = {
    .read = cache_read,
    .lend = cache_lend,
    .reclaim = cache_reclaim,
    .backing = cache_backing,
    .describe = cache_describe,
    .close = cache_close,
};

static int plan_segments(struct cache *cache, const struct cache_setup *setup, struct error *err)
{
    NEW(cache->segments, setup->cut_count + 2, err);
    for (size_t i = 0; i <= setup->cut_count; i++) {
        struct segment *last = &cache->segments[cache->segment_count];
        uint64_t cut = i < setup->cut_count ? setup->cuts[i] : cache->source.size;
        if (cut <= last->start)
            continue;
        last[1].start = cut;
        last[1].first_block = last->first_block + divide_up(cut - last->start, cache->block_size);
        cache->segment_count++;
    }
    return 0;
}

/* Believes the map only as far as the file still bears it out. */
static int restore_segment(struct cache *cache, struct segment *segment, struct span map,
                           struct error *err)
{
    struct stat file;
    uint64_t stored = fstatat(cache->folder->fd, segment_name(segment).text, &file, 0) == 0
                          ? (uint64_t)file.st_size
                          : 0;
    uint64_t restored = 0;
    for (uint64_t number = segment->first_block; number < min_u64(segment[1].first_block, map.size);
         number++) {
        struct block block;
        if (map.data[number] != 1)
            continue;
        locate(cache, segment->start + (number - segment->first_block) * cache->block_size, &block);
        if (block.entry.key + block.size > segment->start + stored) {
            if (!mark(cache, &block, 0))
                return fail_errno(err, "cannot repair the cache in %s", cache->folder->path);
            continue;
        }
        TRY(blocks_restore(cache->blocks, block.entry.key, err));
        restored++;
    }
    segment->lent = restored == segment[1].first_block - segment->first_block;
    segment->has_file = restored > 0;
    if (!restored && stored)
        unlinkat(cache->folder->fd, segment_name(segment).text, 0);
    return 0;
}

static int restore(struct cache *cache, struct error *err)
{
    AUTO_BYTES struct bytes map = {0};
    cache->map = openat(cache->folder->fd, MAP_NAME, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (cache->map < 0)
        return fail_errno(err, "cannot use the cache in %s", cache->folder->path);
    TRY(read_file(path_of_fd(cache->map).text, MAX_MAP_SIZE, &map, err));
    for (size_t i = 0; i < cache->segment_count; i++)
        TRY(restore_segment(cache, &cache->segments[i], bytes_span(&map), err));
    return 0;
}

static int cache_start(struct cache *cache, const struct cache_setup *setup, struct error *err)
{
    /* The same bytes cut in other places make other files. */
    AUTO_BYTES struct bytes identity = {0};
    bytes_counted(&identity, setup->identity, 8);
    bytes_number(&identity, setup->block_size, 8);
    bytes_put(&identity, span_at(setup->cuts, setup->cut_count * sizeof *setup->cuts));
    TRY(bytes_check(&identity, err));
    REQUIRE(cache->source.size <= MAX_CACHED_SOURCE, err, "a remote source can be at most 64 TiB");
    TRY(cache_folder_open(setup->options, bytes_span(&identity), &cache->folder, err));
    TRY(plan_segments(cache, setup, err));

    struct block_store store = {
        .owner = cache,
        .locate = locate,
        .load = load,
        .drop = drop,
        .bound_with = bound_with,
        .persistent = true,
        .size = cache->source.size,
        .budget = cache->folder->limit,
        .window = WINDOW,
        .workers = cache->origin->concurrency,
        .patience_ms = setup->timeout_ms,
    };
    TRY(blocks_new(&store, &cache->blocks, err));
    TRY(restore(cache, err));
    TRY(thread_start(&cache->syncer, keep_syncing, cache, err));
    cache->syncing = true;
    if (setup->options->preload)
        blocks_preload(cache->blocks, cache->source.size);
    return 0;
}

int cache_source_wrap(struct source **source, const struct cache_setup *setup, struct error *err)
{
    struct cache *cache;
    NEW(cache, 1, err);
    source_init(&cache->source, &cache_ops, (*source)->size);
    pthread_mutex_init(&cache->mutex, NULL);
    pthread_cond_init(&cache->closed, NULL);
    pthread_mutex_init(&cache->writing, NULL);
    cache->block_size = setup->block_size;
    cache->map = -1;
    cache->origin = *source;
    cache->source.concurrency = cache->origin->concurrency;
    *source = &cache->source;
    return cache_start(cache, setup, err);
}
