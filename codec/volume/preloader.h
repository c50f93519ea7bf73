/* Fills the cache with what a volume shows, in the background. The sources' own preloading takes
 * all of their bytes, which for a shard is too much. */
#pragma once

#include "codec/base/chore.h"
#include "codec/cache/folder.h"
#include "codec/volume/volume.h"

/* It starts zeroed. */
struct preloader {
    struct chore chore;
    struct volume *volume;
    uint64_t room;
};

/* Shares the volume, and stops with the one before. It fetches as much as the cache holds, outlasts
 * an outage, and passes over whatever else cannot be read. */
int preloader_start(struct preloader *preloader, struct volume *volume,
                    const struct cache_options *options, struct error *err);
void preloader_stop(struct preloader *preloader);
