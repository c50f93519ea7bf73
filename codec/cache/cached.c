#include "codec/cache/cached.h"

#include "codec/base/sort.h"
#include "codec/cache/intake.h"
#include "codec/cache/offline.h"
#include "codec/cache/preload.h"
#include "codec/cache/room.h"

#define CLAIM_POLL_MS 4
#define CLAIMS_IGNORED_MS 60000

struct block_memory cache_memory = BLOCK_MEMORY(cache_memory, 112 * MIB, true, CACHE_BLOCK);
struct prefetch cache_prefetch = PREFETCH(32, CACHE_WINDOW);

/* One that is not empty. */
struct part {
    uint64_t start;
    struct cache_entry entry;
};

struct cached {
    struct block_source base;
    struct intake intake;
    struct cache_options options;
    struct cache_folder *folder;
    struct bytes parts;
    uint64_t patience_ms; /* With a block that another process is fetching. */
    _Atomic uint64_t claims_ignored_until;
    atomic_bool settled;
    struct preload preload;
};

static struct part *part_at(const struct cached *cached, uint64_t offset)
{
    struct part *parts = LIST_ITEMS(struct part, &cached->parts);
    size_t count = LIST_COUNT(struct part, &cached->parts);
    return &parts[count_up_to(parts, count, sizeof *parts, offset) - 1];
}

/* A block is cut at the edges of gaps, so that none of those is fetched with it. */
static struct extent locate(struct source *source, uint64_t offset)
{
    const struct part *part = part_at((struct cached *)source, offset);
    struct extent place = block_of_size(CACHE_BLOCK, part->entry.size, offset - part->start);
    place.offset += part->start;
    return gaps_cut(((struct cached *)source)->base.gaps, place, offset);
}

static int check_online(const struct cached *cached, struct error *err)
{
    return cached->options.offline
               ? fail(err, EIO, "the cache has lost this data; fetch it again without 'offline'")
               : 0;
}

static uint64_t offset_in(const struct part *part, const struct block *block)
{
    return block->entry.key - part->start;
}

static bool is_stored(const struct cached *cached, struct part *part, const struct block *block)
{
    return cache_is_trusted(&cached->options) &&
           entry_has(&part->entry, block->size, offset_in(part, block));
}

/* Looks before it allocates: a block that has to wait for a transfer must hold no memory. */
static bool restore(const struct cached *cached, struct part *part, struct block *block)
{
    struct error ignored; /* A fetch will meet it too. */
    return is_stored(cached, part, block) && block_allocate(block, &ignored) == 0 &&
           entry_read(&part->entry, block->data, block->size, offset_in(part, block));
}

/* Either reads the block from the disk, waiting for another process to put it there if one is about
 * to, or claims it. That process may have been stopped. */
static int restore_or_claim(struct cached *cached, struct part *part, struct block *block,
                            bool *restored, struct error *err)
{
    for (uint64_t deadline = clock_ms() + cached->patience_ms;;) {
        if ((*restored = restore(cached, part, block)))
            return 0;
        TRY(check_online(cached, err));
        if (entry_claim(&part->entry, offset_in(part, block)))
            break;
        if (clock_ms() >= deadline)
            cached->claims_ignored_until = clock_ms() + CLAIMS_IGNORED_MS;
        if (clock_ms() < cached->claims_ignored_until || !cache_is_trusted(&cached->options))
            return 0;
        TRY(wait_ms(CLAIM_POLL_MS, err));
    }
    if ((*restored = restore(cached, part, block)))
        entry_end_claim(&part->entry, offset_in(part, block));
    return 0;
}

/* Claims a block if it can be fetched together with the one before it. */
static bool claim_follower(const struct cached *cached, struct part *part,
                           const struct block *block)
{
    uint64_t offset = offset_in(part, block);
    if (offset >= part->entry.size || !entry_claim(&part->entry, offset))
        return false;
    if (!is_stored(cached, part, block))
        return true;
    entry_end_claim(&part->entry, offset);
    return false;
}

static int load(struct source *source, struct run *run, struct error *err)
{
    struct cached *cached = (struct cached *)source;
    struct part *part = part_at(cached, run_next(run)->entry.key);
    bool restored;
    TRY(restore_or_claim(cached, part, run_next(run), &restored, err));
    if (restored) {
        run_advance(run);
        return 0;
    }
    size_t end = run->done + 1;
    while (end < run->count && run->blocks[end - 1]->size == CACHE_BLOCK &&
           claim_follower(cached, part, run->blocks[end]))
        end++;
    int result = intake_fetch(&cached->intake, &part->entry, offset_in(part, run_next(run)), run,
                              end - run->done, err);
    for (size_t i = run->done; i < end; i++)
        entry_end_claim(&part->entry, offset_in(part, run->blocks[i]));
    return result;
}

/* A server refuses a block with damage anywhere in it, but may still give the wanted bytes. */
static int cached_lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                       struct error *err)
{
    if (size < SMALL_READ && !((struct cached *)source)->settled)
        return 0;
    return block_source_lend(source, size, offset, loan, err) && err->code != EDAMAGED ? -1 : 0;
}

/* The range lies in one block. */
static int read_pages(struct cached *cached, struct extent block, uint8_t *out, size_t size,
                      uint64_t offset, struct error *err)
{
    struct part *part = part_at(cached, offset);
    size_t skipped = (offset - block.offset) % CACHE_PAGE;
    uint64_t start = offset - skipped;
    size_t pages = min_u64(round_up(skipped + size, CACHE_PAGE), block.offset + block.size - start);
    AUTO(free) uint8_t *data = aligned_alloc(SECTOR, round_up(pages, SECTOR));
    struct error ignored;
    if (!data)
        return fail_memory(err);
    if (!cache_is_trusted(&cached->options) ||
        !entry_read(&part->entry, data, pages, start - part->start)) {
        TRY(check_online(cached, err));
        if (source_read(cached->intake.origin, data, pages, start, err) != 0)
            return err->code == EDAMAGED
                       ? source_read(cached->intake.origin, out, size, offset, err)
                       : -1;
        write_if_possible(&part->entry, &data, pages, start - part->start, &ignored);
    }
    memcpy(out, data + skipped, size);
    return 0;
}

int cached_read_pages(struct source *source, void *out, size_t size, uint64_t offset,
                      struct error *err)
{
    for (size_t done = 0, piece; done < size; done += piece) {
        struct extent block = locate(source, offset + done);
        piece = min_u64(size - done, block.offset + block.size - (offset + done));
        TRY(read_pages((struct cached *)source, block, (uint8_t *)out + done, piece, offset + done,
                       err));
    }
    return 0;
}

static struct extent whole_pages(struct source *source, struct extent range)
{
    uint64_t end = range.offset + range.size;
    const struct part *first = part_at((struct cached *)source, range.offset);
    uint64_t skipped = round_up(range.offset - first->start, CACHE_PAGE);
    uint64_t last_part = part_at((struct cached *)source, end - 1)->start;
    return extent_between(first->start + min_u64(skipped, first->entry.size),
                          end - (end - last_part) % CACHE_PAGE);
}

static int cached_shun(struct source *source, const struct extent *ranges, size_t count,
                       struct error *err)
{
    return gaps_add(((struct cached *)source)->base.gaps, ranges, count, whole_pages, source, err);
}

/* Offline, nothing could take the place of a block, and the rest of it may be good. */
static bool cached_forget(struct source *source, struct extent range)
{
    struct cached *cached = (struct cached *)source;
    if (cached->options.offline)
        return false;
    for (uint64_t offset = range.offset; offset < range.offset + range.size;) {
        struct extent block = locate(source, offset);
        struct part *part = part_at(cached, offset);
        write_await(&part->entry, block.offset - part->start);
        entry_forget(&part->entry, (block.offset - part->start) / CACHE_BLOCK * CACHE_BLOCK);
        offset = block.offset + block.size;
    }
    blocks_forget(&cached->base.blocks, range);
    return true;
}

static int cached_describe(struct source *source, json_t *status, struct error *err)
{
    struct cached *cached = (struct cached *)source;
    TRY(cache_describe(cached->folder, status, err));
    if (cached->options.offline)
        return json_put(status, "connection",
                        json_pack("{ss si}", "state", "offline", "retries", 0), err);
    return intake_describe(&cached->intake, status, err);
}

static void cached_close(struct source *source)
{
    struct cached *cached = (struct cached *)source;
    preload_stop(&cached->preload);
    block_source_stop(&cached->base);
    intake_close(&cached->intake);
    blocks_free(&cached->base.blocks);
    LIST_EACH(struct part, part, &cached->parts)
        entry_close(&part->entry);
    bytes_free(&cached->parts);
    cache_folder_close(cached->folder);
    free(cached);
}

static const struct block_kind cached_kind = {
    {
        .read = cached_read_pages,
        .lend = cached_lend,
        .reclaim = block_source_reclaim,
        .backing = backing_in_cache,
        .shun = cached_shun,
        .forget = cached_forget,
        .describe = cached_describe,
        .close = cached_close,
    },
    {locate, load},
    &cache_memory,
    &cache_prefetch,
};

int cached_wrap(struct source **source, const struct cache_options *options, uint64_t timeout_ms,
                struct error *err)
{
    struct cached *cached;
    NEW(cached, 1, err);
    block_source_init(&cached->base, &cached_kind, 0);
    intake_init(&cached->intake, *source, &cached->base);
    cached->options = *options;
    cached->patience_ms = timeout_ms / 3;
    if (*source) {
        cached->base.source.concurrency = (*source)->concurrency;
        cached->base.source.overread = (*source)->overread;
    }
    *source = &cached->base.source;
    return cache_folder_open(options, &cached->folder, err);
}

int cached_add_part(struct source *source, uint64_t size, struct span identity, const char *label,
                    struct error *err)
{
    struct cached *cached = (struct cached *)source;
    if (!size)
        return 0;
    struct part *part = bytes_grow(&cached->parts, sizeof *part);
    if (!part)
        return fail_memory(err);
    part->start = source->size;
    source->size += size;
    return entry_open(&part->entry, cached->folder, identity, label, size, err);
}

uint64_t cached_next_missing(struct source *source, uint64_t offset)
{
    struct part *part = part_at((struct cached *)source, offset);
    return part->start + entry_next_missing(&part->entry, offset - part->start);
}

bool cached_keep_whole(struct source *source, struct extent range)
{
    for (uint64_t offset = range.offset; offset < range.offset + range.size;) {
        struct part *part = part_at((struct cached *)source, offset);
        entry_pin(&part->entry, true);
        if (entry_next_missing(&part->entry, 0) < part->entry.size) {
            entry_pin(&part->entry, false);
            return false;
        }
        offset += part->entry.size;
    }
    return true;
}

int cached_check_stored(struct source *source, struct extent range, struct error *err)
{
    struct cached *cached = (struct cached *)source;
    writes_finish(&cached->intake.writes);
    uint64_t offset = range.offset;
    uint64_t end = range.offset + range.size;
    for (uint64_t next; offset < end && (next = cached_next_missing(source, offset)) > offset;)
        offset = next;
    if (offset >= end)
        return 0;
    *err = cached->intake.writes.failure;
    return err->code ? -1 : cache_check_limit(UINT64_MAX, cache_limit(cached->folder), err);
}

static int fetch_everything(struct cached *cached, struct error *err)
{
    struct source *source = &cached->base.source;
    TRY(cache_check_room(cached->folder, source->size, err));
    LIST_EACH(struct part, part, &cached->parts)
        if (part->entry.temporary)
            return fail_not_lasting(err);
    TRY(preload_now(source, err));
    return cached_check_stored(source, (struct extent){0, source->size}, err);
}

void cached_use_blocks(struct source *source)
{
    ((struct cached *)source)->settled = true;
}

int cached_settle(struct source *source, struct error *err)
{
    struct cached *cached = (struct cached *)source;
    cached_use_blocks(source);
    if (cached->options.fetch == FETCH_NOW)
        return fetch_everything(cached, err);
    cached->preload =
        (struct preload){source, cache_limit(cached->folder), .next_missing = cached_next_missing};
    return cached->options.fetch == FETCH_IN_BACKGROUND ? preload_start(&cached->preload, err) : 0;
}
