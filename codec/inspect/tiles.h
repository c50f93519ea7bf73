/* Pairs up the values of a row-major and a column-major tensor of one shape. Going by either's
 * order would take a read for each value of the other, so they are read in tiles.
 *
 * Both are seen as one matrix. Its rows are the leading axes, counted in column-major order, and
 * its columns are the other axes, counted in row-major order. So each tensor has runs in it. */
#pragma once

#include "codec/inspect/specimen.h"

/* The arrays are indexed by ORDER_ROWS and ORDER_COLUMNS. */
struct tiling {
    uint32_t leading;  /* How many axes lead. */
    uint64_t lines[2]; /* The rows and columns of the matrix, */
    uint64_t tile[2];  /* and of a tile. */
    uint64_t count;    /* Of tiles. */
};

/* For a tensor with values, and two or more axes. */
struct tiling tiling_plan(const struct logical *logical);
/* Gives a tile row by row, from a specimen in either order. */
int tiling_read(const struct tiling *tiling, const struct specimen *specimen, uint64_t tile,
                struct elements *out, struct error *err);
/* Where an element of a tile stands in the tensor's row-major order. */
uint64_t tiling_position(const struct tiling *tiling, const struct logical *logical, uint64_t tile,
                         size_t number);
