/* The engine of every caching source: blocks that are loaded on demand and ahead of sequential
 * readers, kept under one budget and dropped least recently used first. Its lock is never held
 * across a load or a drop. The owner says where blocks lie and how they are stored. */
#pragma once

#include "codec/base/hash.h"
#include "codec/source/source.h"

struct block {
    struct map_entry entry; /* The key is its offset in the source. */
    size_t size;
    size_t number; /* The owner's, like `data`. */
    void *data;

    enum { BLOCK_LOADING, BLOCK_READY, BLOCK_DROPPING } state;
    unsigned pins;
    uint64_t bytes_read;
    struct block *older, *newer;
};

struct block_store {
    void *owner;
    /* Fills in the key, size and number of the block that holds `offset`. */
    void (*locate)(void *owner, uint64_t offset, struct block *block);
    int (*load)(void *owner, struct block *block, struct error *err);
    /* Drops a list of blocks, linked by `newer`. */
    void (*drop)(void *owner, struct block *first);
    /* Optional: the range of blocks that can only be dropped together with this one. */
    void (*bound_with)(void *owner, const struct block *block, uint64_t *start, uint64_t *end);
    bool read_once;  /* The reader caches what it gets, so a block goes once it has been read. */
    bool persistent; /* Blocks outlive the engine, and are costly to drop: do so in batches. */

    uint64_t size, budget, window;
    unsigned workers;
    uint64_t patience_ms; /* How long to wait for a block that another thread loads; 0: no limit. */
};

struct blocks;

int blocks_new(const struct block_store *store, struct blocks **out, struct error *err);
/* Ends the prefetch for good. Freeing does that too. Both take NULL. */
void blocks_stop(struct blocks *blocks);
void blocks_free(struct blocks *blocks);

/* Pins the block that holds `offset`, for a read of `size` bytes. With `if_sequential`, a block is
 * not loaded for a random read, and `*out` is NULL. */
int blocks_get(struct blocks *blocks, size_t size, uint64_t offset, bool if_sequential,
               struct block **out, struct error *err);
/* Pins the block if it is there, or gives NULL. */
struct block *blocks_peek(struct blocks *blocks, uint64_t offset);
void blocks_release(struct blocks *blocks, struct block *block);
/* Drops `size` bytes of the oldest blocks, or what it can. Returns whether it has none left. */
bool blocks_shed(struct blocks *blocks, uint64_t size);
/* Registers a block that the store already holds. */
int blocks_restore(struct blocks *blocks, uint64_t offset, struct error *err);
/* Loads as much of the first `size` bytes as the budget holds, when no reader needs the workers. */
void blocks_preload(struct blocks *blocks, uint64_t size);

/* For a store that keeps its blocks in memory, at `data`. */
void block_lend(struct block *block, size_t size, uint64_t offset, struct loan *loan);

struct block_counts {
    uint64_t held_bytes, loaded_bytes;
};

struct block_counts blocks_count(struct blocks *blocks);
