#include "net/place/filler.h"

#include "codec/base/parallel.h"
#include "codec/cache/cached.h"
#include "codec/cache/entry.h"
#include "codec/cache/room.h"
#include "codec/source/regions.h"

int filler_take(struct filler *filler, struct slice file, struct error *err)
{
    struct preload *preload = &filler->preload;
    if (filler->place->options.cache.fetch == FETCH_IN_BACKGROUND) {
        preload->room -= min_u64(preload->room, CACHE_PAGE); /* For its entry. */
        return preload_take(preload, file, err);
    }
    if (file.size)
        LIST_ADD(&filler->slices, file);
    return bytes_check(&filler->slices, err);
}

static int walk_place(struct preload *preload, struct error *err)
{
    struct filler *filler = preload->context;
    return filler->walk(filler->place, filler, err);
}

/* A file of one block has no prefetch to hide its round trips. */
static int fetch_if_small(void *slices, size_t index, struct error *err)
{
    struct slice file = LIST_ITEMS(struct slice, (struct bytes *)slices)[index];
    return file.size <= CACHE_BLOCK ? preload_block(&file, err) : 0;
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
        TRY(cached_check_stored(file->source, (struct extent){file->offset, file->size}, err));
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
    filler->preload =
        (struct preload){filler, cache_limit(folder), cached_next_missing, .walk = walk_place};
    return preload_start(&filler->preload, err);
}

void filler_stop(struct filler *filler)
{
    preload_stop(&filler->preload);
    bytes_free(&filler->slices);
}
