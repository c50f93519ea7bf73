/* A source that is made of blocks, which workers load ahead of its sequential readers. */
#pragma once

#include "codec/base/workers.h"
#include "codec/source/blocks.h"
#include "codec/source/gaps.h"
#include "codec/source/readers.h"

/* The sources of one kind share one, and so their workers and their window. The window is well
 * within their memory: a block that is loaded ahead must last until it is read. */
struct prefetch {
    struct workers workers;
    struct readers readers;
    pthread_cond_t finished;
};

bool prefetch_work(struct workers *workers);

#define PREFETCH(most_workers, bytes)                                                              \
    {                                                                                              \
        WORKERS(prefetch_work, most_workers), {.window = (bytes)}, PTHREAD_COND_INITIALIZER        \
    }

/* How far and how fast to read ahead in one source. */
struct stride {
    uint64_t window; /* For each reader. */
    uint64_t batch;  /* Bytes to load at a time. */
    unsigned loads;  /* At once. */
};

struct block_source {
    struct source source;
    struct blocks blocks;
    bool sequential_only; /* A random read loads no block: it goes to the source's `read`. */

    struct gaps *gaps; /* Its own, unless its owner has others. No block lies across an edge. */
    struct gaps own_gaps;

    struct prefetch *prefetch;
    struct stride stride;
    unsigned loads;
    uint64_t busy_until; /* On the readers' clock: until then, it counts as being read through. */
    atomic_bool closing;
};

struct block_kind {
    struct source_ops source_ops;
    struct block_ops block_ops;
    struct block_memory *memory;
    struct prefetch *prefetch;
};

/* It starts with a stride that leaves everything to its kind's limits. */
void block_source_init(struct block_source *source, const struct block_kind *kind, uint64_t size);
void block_source_set_stride(struct block_source *source, struct stride stride);
/* Ends the prefetch, and waits for it. Nothing but blocks_free() follows. */
void block_source_stop(struct block_source *source);

/* For its `source_ops`. */
int block_source_lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                      struct error *err);
void block_source_reclaim(struct source *source, struct loan *loan);
