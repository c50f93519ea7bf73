/* Preloads what a volume shows. The sources' own preloading takes all of their bytes, which for a
 * shard is too much. */
#pragma once

#include "codec/cache/folder.h"
#include "codec/cache/preload.h"
#include "codec/volume/volume.h"

/* Takes a preload that is zeroed or came from here, and stops that first, unless it has this volume
 * already. Shares the volume. */
int preloader_start(struct preload *preload, struct volume *volume,
                    const struct cache_options *options, struct error *err);
/* Takes one that is zeroed, too. */
void preloader_stop(struct preload *preload);
