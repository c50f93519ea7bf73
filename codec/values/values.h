/* The logical values of a volume's items: strides, tiles and curves resolved, sparse layouts made
 * dense, quantization applied, composites merged. Nothing is ever decoded as a whole. */
#pragma once

#include "codec/source/regions.h"
#include "codec/volume/volume.h"

/* Keeps what was worked out about sparse tensors and composites. Safe to share between threads. */
struct values;

/* Borrows the volume, which must outlive the result. */
int values_new(const struct volume *volume, struct values **out, struct error *err);
void values_free(struct values *values);
DEFINE_AUTO(values_free)

struct logical {
    const struct dtype *type; /* NULL if the item has no values, or too many for a file. */
    uint32_t rank;
    uint64_t shape[MAX_RANK];
    uint64_t count;
};

/* Reads no data. */
int values_describe(struct values *values, uint32_t index, struct logical *out, struct error *err);

/* If the source already holds the item's values without gaps in this order (LAYOUT_ROW_MAJOR or
 * LAYOUT_COLUMN_MAJOR), sets `found` and appends their ranges to `ranges`, a list of slices.
 * Sub-byte elements are packed there. */
int values_find_stored(struct values *values, uint32_t index, uint8_t order, struct bytes *ranges,
                       bool *found, struct error *err);

/* Appends the values in row-major order, as `type`, to `out`: stored ranges where those are right,
 * otherwise one computed range. `type` is the item's own, with a byte for each sub-byte element, or
 * any other for a float, to which it is rounded. */
int values_add_regions(struct values *values, uint32_t index, const struct dtype *type,
                       struct regions *out, struct error *err);

/* Checks the contents of the item's index and parameter buffers. */
int values_verify(struct values *values, uint32_t index, struct error *err);
