/* Fills the cache by reading: in the background as much as it holds, or all at once. */
#pragma once

#include "codec/base/chore.h"
#include "codec/source/source.h"

struct preload {
    void *context;
    uint64_t limit; /* The cache's. */
    /* Optional: moves an offset on over some or all of what is stored from there. */
    uint64_t (*next_missing)(struct source *, uint64_t offset);
    /* Calls preload_take() for each slice, and passes its failure on. After an outage it may be
     * called again. Without it, the context is a source, which is taken whole. */
    int (*walk)(struct preload *, struct error *);

    struct chore chore;
    uint64_t room; /* What the walk may still take. */
};

/* Starts the walk on a thread of its own. Set the first four fields, and zero the rest. */
int preload_start(struct preload *preload, struct error *err);
/* Takes one that is zeroed, too. */
void preload_stop(struct preload *preload);
/* For the walk. It waits an outage out, and passes over a slice that fails otherwise, as its reader
 * will be told why. Fails when there is no point in going on with the next. */
int preload_take(struct preload *preload, struct slice slice, struct error *err);

/* Reads the block with which the slice starts, and takes it off. */
int preload_block(struct slice *rest, struct error *err);
/* Reads every byte, so that damage is repaired too, and shows its progress. */
int preload_now(struct source *source, struct error *err);
