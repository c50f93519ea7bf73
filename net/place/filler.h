/* Does the fetching that the cache options ask for, for all the files of a place as one: under one
 * limit, with one progress bar, or on one thread. */
#pragma once

#include "codec/cache/folder.h"
#include "codec/cache/preload.h"
#include "codec/place/place.h"

struct filler {
    struct place *place; /* Borrowed. */
    /* Calls filler_take() for each file, and passes its failure on. May run on another thread. */
    int (*walk)(struct place *, struct filler *, struct error *);

    struct bytes slices;    /* For FETCH_NOW. */
    struct preload preload; /* For FETCH_IN_BACKGROUND. */
};

/* Starts it, or does it. Set the first two fields, and zero the rest. */
int filler_run(struct filler *filler, struct error *err);
/* Takes one that is zeroed, too. */
void filler_stop(struct filler *filler);
/* `file` is one part of a cached source that uses blocks, and lasts until filler_stop(). */
int filler_take(struct filler *filler, struct slice file, struct error *err);
