/* How one tensor differs between two volumes. */
#pragma once

#include "codec/inspect/lanes.h"
#include "codec/inspect/specimen.h"
#include "codec/inspect/sweep.h"
#include "codec/inspect/tensors.h"
#include "codec/inspect/tiles.h"

enum change {
    CHANGE_NONE,
    CHANGE_ADDED,
    CHANGE_REMOVED,
    CHANGE_SHAPE,
    CHANGE_VALUES,
    CHANGE_BYTES,   /* One has no values, and their descriptors or bytes differ. */
    CHANGE_UNKNOWN, /* One is vast, and their descriptors or bytes differ. */
};

struct difference {
    uint64_t beyond;     /* Values that are not within the tolerance. */
    long double largest; /* Of |a - b| over all values, where NaN is larger than any. */
    uint64_t position;   /* Of that, in row-major order, unless it is 0. */
    struct number values[2];
};

struct comparison {
    struct specimen sides[2]; /* Without a collection where the tensor is missing. */
    struct tolerance tolerance;
    bool by_values;
    struct tiling tiling; /* If the two are in different orders. Each piece is then a tile. */
    enum change change;
    struct difference difference;
};

/* Settles what needs no values. Free the comparison also on failure. */
int comparison_begin(struct collection collections[2], struct match match,
                     struct tolerance tolerance, struct comparison *out, struct error *err);
void comparison_free(struct comparison *comparison);
/* Settles the rest. */
int comparisons_run(struct comparison *all, size_t count, struct progress *progress,
                    struct error *err);
