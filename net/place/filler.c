#include "net/place/filler.h"

#include "codec/base/parallel.h"
#include "codec/cache/cached.h"
#include "codec/cache/entry.h"
#include "codec/cache/preload.h"
#include "codec/cache/room.h"
#include "codec/source/regions.h"

enum { PAUSE_MS = 1000 };

static struct extent extent_of(struct slice file)
{
    return (struct extent){file.offset, file.size};
}

static int preload_file(struct filler *filler, struct slice file, struct error *err)
{
    uint64_t end = file.offset + file.size;
    uint64_t goal = file.offset + min_u64(file.size, filler->room);
    for (uint64_t offset = file.offset;;) {
        offset = cached_next_missing(file.source, (struct extent){offset, end - offset});
        if (offset >= goal)
            break;
        TRY(preload_block(file.source, &offset, err));
    }
    filler->room -= min_u64(filler->room, file.size + CACHE_PAGE);
    return filler->room ? 0 : fail(err, ENOSPC, "the cache is full");
}

int filler_take(struct filler *filler, struct slice file, struct error *err)
{
    if (filler->place->options.cache.fetch == FETCH_IN_BACKGROUND)
        return preload_file(filler, file, err);
    if (file.size)
        LIST_ADD(&filler->slices, file);
    return bytes_check(&filler->slices, err);
}

/* It outlasts an outage, and nothing else. What is stored is passed over the next time. */
static void *keep_preloading(void *argument)
{
    struct filler *filler = argument;
    struct error err;
    interrupt_set(interrupt_on_flag(&filler->stopping));
    for (uint64_t room = filler->room; filler->walk(filler->place, filler, &err) != 0;) {
        if (err.code != ETIMEDOUT || wait_ms(PAUSE_MS, &err) != 0)
            break;
        filler->room = room;
    }
    return NULL;
}

/* A file of one block has no prefetch to hide its round trips. */
static int fetch_if_small(void *slices, size_t index, struct error *err)
{
    struct slice file = LIST_ITEMS(struct slice, (struct bytes *)slices)[index];
    return file.size <= CACHE_BLOCK ? preload_block(file.source, &file.offset, err) : 0;
}

static int fetch_now(struct filler *filler, struct cache_folder *folder, struct error *err)
{
    AUTO(regions_free) struct regions *large = NULL;
    uint64_t total = 0;
    TRY(filler->walk(filler->place, filler, err));
    LIST_EACH(const struct slice, file, &filler->slices)
        total = size_add(total, file->size);
    TRY(cache_check_room(folder, total, err));
    TRY(parallel_for(LIST_COUNT(struct slice, &filler->slices), filler->place->concurrency,
                     fetch_if_small, &filler->slices, err));
    TRY(regions_new(&large, err));
    LIST_EACH(const struct slice, file, &filler->slices)
        if (file->size > CACHE_BLOCK)
            TRY(regions_add_slice(large, *file, err));
    TRY(preload_now(&large->source, err));
    LIST_EACH(const struct slice, file, &filler->slices)
        TRY(cached_check_stored(file->source, extent_of(*file), err));
    return 0;
}

int filler_run(struct filler *filler, struct error *err)
{
    AUTO(cache_folder_close) struct cache_folder *folder = NULL;
    const struct cache_options *options = &filler->place->options.cache;
    if (options->fetch == FETCH_ON_DEMAND || options->offline)
        return 0;
    TRY(cache_folder_open(options, &folder, err));
    if (options->fetch == FETCH_NOW)
        return fetch_now(filler, folder, err);
    filler->room = preload_room(cache_limit(folder));
    TRY(thread_start(&filler->thread, keep_preloading, filler, err));
    filler->running = true;
    return 0;
}

void filler_stop(struct filler *filler)
{
    filler->stopping = true;
    if (filler->running)
        pthread_join(filler->thread, NULL);
    bytes_free(&filler->slices);
}
