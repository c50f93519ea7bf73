/* A disk cache in front of a slow source. It outlives the mount, and a crash. */
#pragma once

#include "codec/source/cache_folder.h"
#include "codec/source/source.h"

struct cache_setup {
    const struct cache_options *options;
    struct span identity; /* Changes whenever the bytes do. */
    uint64_t timeout_ms;
    size_t block_size;
    /* Ascending offsets at which a new cache file starts. A range between two of them can be
     * handed to the kernel as a file, once it is complete. */
    const uint64_t *cuts;
    size_t cut_count;
};

/* Replaces `*source` by a cache that owns it. */
int cache_source_wrap(struct source **source, const struct cache_setup *setup, struct error *err);
