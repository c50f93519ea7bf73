/* Blocks of a source in memory. Each is loaded once however many want it, and the sources of one
 * kind share a budget, from which the least recently used block goes first. No lock is held across
 * a load. The owner says where blocks lie and how they are loaded. */
#pragma once

#include <sys/queue.h>

#include "codec/base/hash.h"
#include "codec/base/pool.h"
#include "codec/source/source.h"

#define SECTOR (4 * KIB)

struct block {
    struct map_entry entry; /* The key is its offset in the source. */
    size_t size;
    uint8_t *data; /* Whole sectors, as O_DIRECT needs them; see block_allocate(). */

    void *allocation;
    struct blocks *blocks;
    enum { BLOCK_LOADING, BLOCK_READY, BLOCK_FAILED, BLOCK_TIMED_OUT, BLOCK_FORGOTTEN } state;
    pthread_cond_t loaded;
    unsigned pins;
    uint64_t bytes_read;
    TAILQ_ENTRY(block) link;
};

enum { LONGEST_RUN = 8 };

/* Adjacent blocks that one thread loads, in order. */
struct run {
    struct block *blocks[LONGEST_RUN];
    size_t count, done;
};

static inline struct block *run_next(const struct run *run)
{
    return run->blocks[run->done];
}

/* Gives a block its memory, unless it has it. A loader that has to wait does so first. */
int block_allocate(struct block *block, struct error *err);
/* Hands the next block to its readers. It may be gone at once, unless it is pinned. */
void run_advance(struct run *run);

/* A `locate` for `total` bytes in blocks of one size. */
static inline struct extent block_of_size(uint64_t size, uint64_t total, uint64_t offset)
{
    offset -= offset % size;
    return (struct extent){offset, min_u64(size, total - offset)};
}

struct block_ops {
    /* The block that holds `offset`. */
    struct extent (*locate)(struct source *owner, uint64_t offset);
    /* Fills at least the next block, and advances past each that it has filled. */
    int (*load)(struct source *owner, struct run *run, struct error *);
};

/* Blocks in use may exceed the budget. */
struct block_memory {
    _Atomic uint64_t budget;
    bool read_once;      /* Readers cache what they get, so a block goes once it has been read. */
    struct pool buffers; /* For blocks of about its size, if it has one. */

    pthread_mutex_t mutex;
    _Atomic uint64_t held;
    TAILQ_HEAD(, block) unpinned; /* Oldest first. */
    struct error timeout;         /* The latest. */
};

#define BLOCK_MEMORY(name, bytes, once, buffer_size)                                               \
    {                                                                                              \
        .budget = (bytes), .read_once = (once), .buffers = POOL(buffer_size),                      \
        .mutex = PTHREAD_MUTEX_INITIALIZER, .unpinned = TAILQ_HEAD_INITIALIZER((name).unpinned)    \
    }

struct blocks {
    struct source *owner;
    const struct block_ops *ops;
    struct block_memory *memory;
    struct map by_offset;
};

/* Lends the start of the range, with its block as the token. Unless `may_load`, lends nothing if
 * the block is neither there nor on its way. */
int blocks_lend(struct blocks *blocks, size_t size, uint64_t offset, bool may_load,
                struct loan *loan, struct error *err);
/* Passes over the blocks at the start of the range that are there, and puts the missing ones after
 * them in a run, which must then be loaded. Returns the offset that this got to. */
uint64_t blocks_plan(struct blocks *blocks, struct extent range, struct run *run);
int blocks_load(struct blocks *blocks, struct run *run, struct error *err);
/* Ends a loan of blocks_lend(). */
void blocks_reclaim(const struct loan *loan);
/* The blocks of the range are loaded again when they are next wanted. Loans of them stay good. */
void blocks_forget(struct blocks *blocks, struct extent range);
/* None may be pinned. */
void blocks_free(struct blocks *blocks);

/* Adds a pin to a block that has one. */
void block_pin(struct block *block);
void block_unpin(struct block *block);
