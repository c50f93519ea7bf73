/* The values of a large tensor that is stored transposed, for a reader who wants them all in order.
 * Each few rows would take a read of every column, so a whole band of rows is turned at once. */
#pragma once

#include "codec/volume/volume.h"

/* Gives them in row-major order, with a byte for each sub-byte element. Leaves `*out` NULL unless
 * the item is such a tensor. Borrows the volume. */
int transposed_new(const struct volume *volume, uint32_t index, struct source **out,
                   struct error *err);
