/* NumPy's .npy format. */
#pragma once

#include "codec/foreign/foreign.h"

enum { NPY_PREFIX_SIZE = 12 };

/* Gives the size of the header from the first NPY_PREFIX_SIZE bytes of a file. */
int npy_measure_header(struct span prefix, uint64_t file_size, uint64_t *size, struct error *err);
/* Fills in all but where the tensor lies. If it fails because the array is of another kind,
 * `*instead` says which. */
int npy_parse_header(struct span header, uint64_t file_size, struct foreign_tensor *tensor,
                     const char **instead, struct error *err);

/* Appends a header, padded to a multiple of `alignment` (64 to 4096), for a type that NumPy has.
 * Its size does not depend on the order. */
void npy_write_header(const struct dtype *type, const uint64_t *shape, uint32_t rank,
                      bool column_major, size_t alignment, struct bytes *out);
