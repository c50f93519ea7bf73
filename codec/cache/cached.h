/* The disk cache in front of a slow source that gives ranges. Bytes that arrive go to their readers
 * first, and to the disk behind them. */
#pragma once

#include "codec/cache/folder.h"
#include "codec/source/prefetch.h"

/* Replaces `*source`, which has a `fetch`, by a cached one that owns it. Offline, it may be NULL.
 * Until cached_settle(), a small read fetches no more than its pages, as suits
 * the reading of descriptors. */
int cached_wrap(struct source **source, const struct cache_options *options, uint64_t timeout_ms,
                struct error *err);
/* Before the first read: says what the next `size` bytes are. See entry_open(). */
int cached_add_part(struct source *source, uint64_t size, struct span identity, const char *label,
                    struct error *err);
/* Whether the parts in this range are wholly stored. If so, they stay until the source is closed.
 */
bool cached_keep_whole(struct source *source, struct extent range);
/* Starts, or does, the fetching that the options ask for. */
int cached_settle(struct source *source, struct error *err);

/* What all sources on the disk cache share. */
extern struct block_memory cache_memory;
extern struct prefetch cache_prefetch;
