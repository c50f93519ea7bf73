/* The scales that were found on the way to a tensor's codes, kept until they are written. It only
 * saves reading the input again: what it lacks is computed anew. Safe to use from many threads. */
#pragma once

#include "codec/base/bytes.h"

/* Zero it, and set `count`, to begin. */
struct stash {
    uint64_t count, taken;
    float *scales; /* 0 where none is known. */
};

void stash_free(struct stash *stash);
/* Keeps nothing if it has no room. */
void stash_put(struct stash *stash, uint64_t first, size_t count, const float *scales);
/* Gives false unless it has them all. It lets go of its memory when each has been asked for. */
bool stash_take(struct stash *stash, uint64_t first, size_t count, float *scales);
