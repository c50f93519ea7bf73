/* NumPy's .npy format. */
#pragma once

#include "codec/foreign/foreign.h"

/* Appends a header, padded to a multiple of `alignment` (64 to 4096), for a type that NumPy has.
 * Its size does not depend on the order. */
void npy_write_header(const struct dtype *type, const uint64_t *shape, uint32_t rank,
                      bool column_major, size_t alignment, struct bytes *out);
