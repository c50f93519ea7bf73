/* The disk cache in front of a slow source that gives ranges. Bytes that arrive go to their readers
 * first, and to the disk behind them. */
#pragma once

#include "codec/cache/folder.h"
#include "codec/source/prefetch.h"

#define SMALL_READ (256 * KIB)

/* Replaces `*source`, which has a `fetch`, by a cached one that owns it. Offline, it may be NULL.
 * Until cached_settle(), a small read fetches no more than its pages, as suits
 * the reading of descriptors. */
int cached_wrap(struct source **source, const struct cache_options *options, uint64_t timeout_ms,
                struct error *err);
/* Before the first read: says what the next `size` bytes are. See entry_open(). */
int cached_add_part(struct source *source, uint64_t size, struct span identity, const char *label,
                    struct error *err);
/* Whether the parts in this range are wholly stored. If so, they stay while it is open. */
bool cached_keep_whole(struct source *source, struct extent range);
/* Where the first block from here on starts that is not stored, or else where the part ends. */
uint64_t cached_next_missing(struct source *source, uint64_t offset);
/* After all of the range has been read: waits for the disk, and says why if it is not all there. */
int cached_check_stored(struct source *source, struct extent range, struct error *err);
/* Reads as a small read does before cached_settle(), whatever the size and the time. */
int cached_read_pages(struct source *source, void *out, size_t size, uint64_t offset,
                      struct error *err);
/* From now on every read fetches whole blocks, and is followed by the prefetch. */
void cached_use_blocks(struct source *source);
/* The same, and starts, or does, the fetching that the options ask for. */
int cached_settle(struct source *source, struct error *err);

/* What all sources on the disk cache share. */
extern struct block_memory cache_memory;
extern struct prefetch cache_prefetch;
