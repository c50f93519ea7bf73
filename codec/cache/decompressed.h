#pragma once

#include "codec/cache/folder.h"

/* Replaces `*source`, a zstd file that is not seekable, by a decompressed copy in the cache, which
 * it makes unless it is there. `name` is for people, unless the file is local. */
int decompress_once(struct source **source, struct span identity, struct span name,
                    const struct cache_options *options, struct error *err);
