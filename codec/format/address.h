/* Where an element of a dense layout lies, in elements from byte_offset. */
#pragma once

#include "codec/format/descriptor.h"

/* In every dense layout but Hilbert, an address is a sum of one term for each axis. */
struct addressing {
    const struct descriptor *d;
    int64_t strides[MAX_RANK];                       /* Within the innermost tile, if any. */
    int64_t tile_strides[MAX_TILE_LEVELS][MAX_RANK]; /* From one tile to the next. */
};

/* `d` is valid, static and not empty, and outlives `plan`. The addresses that follow do not
 * overflow, but Morton and tiled ones can lie outside the buffer: the reader checks. */
void addressing_plan(const struct descriptor *d, struct addressing *plan);
int64_t address_of(const struct addressing *plan, const uint64_t *index);
/* The addresses of `count` elements along the last axis, starting at `index`. */
void address_row(const struct addressing *plan, const uint64_t *index, size_t count, int64_t *out);
/* Whether the elements lie without gaps in the order of LAYOUT_ROW_MAJOR or LAYOUT_COLUMN_MAJOR. */
bool addressing_is_dense(const struct addressing *plan, uint8_t order);

/* The strides of `shape` stored without gaps in that order. They saturate. */
void dense_strides(uint8_t order, const uint64_t *shape, uint32_t rank, int64_t *strides);
/* Whether these are such strides. That of an axis of one element says nothing. */
bool strides_are_dense(uint8_t order, const uint64_t *shape, uint32_t rank, const int64_t *strides);
/* Adds the lowest and highest offsets that `strides` reach over `shape` to `reach`. Saturates far
 * outside any buffer. */
void strides_reach(const int64_t *strides, const uint64_t *shape, uint32_t rank, int128 reach[2]);

/* Provided by the layouts. */
void tiled_plan(const struct descriptor *d, struct addressing *plan);
int64_t morton_term(const struct descriptor *d, uint32_t axis, uint64_t position);
int64_t hilbert_address(const struct descriptor *d, const uint64_t *index);
