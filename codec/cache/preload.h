/* Fills the cache by reading a source from start to end. */
#pragma once

#include "codec/source/source.h"

struct preload {
    struct source *source;
    uint64_t limit; /* The cache's. */
    /* The first offset at or after this one that is not stored yet, or the size. */
    uint64_t (*next_missing)(struct source *, uint64_t offset);

    pthread_t thread;
    bool running;
    atomic_bool stopping;
};

/* It stops short of the limit, or the last blocks would evict the first. */
static inline uint64_t preload_room(uint64_t limit)
{
    return limit - limit / 16;
}

/* Reads the block at `*offset`, and moves past it. */
int preload_block(struct source *source, uint64_t *offset, struct error *err);

/* In the background, and as much as the cache holds. It outlasts an outage, and nothing else. */
int preload_start(struct preload *preload, struct error *err);
/* Takes one that is zeroed, too. */
void preload_stop(struct preload *preload);

/* Reads every byte, so that damage is repaired too, and shows its progress. */
int preload_now(struct source *source, struct error *err);
