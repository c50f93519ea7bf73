/* A part of a tensor, chosen by subscripts as in NumPy. */
#pragma once

#include "codec/inspect/specimen.h"

/* Its strides and its start are positions in the tensor's row-major order. */
struct view {
    uint32_t rank;
    uint64_t shape[MAX_RANK];
    int64_t strides[MAX_RANK];
    int64_t start;
};

/* `text` is any number of subscripts, such as "[0, ..., ::-1][2]". Fails with EINVAL if it is
 * malformed, and with ERANGE if it does not fit the shape. */
int view_parse(const struct logical *logical, struct span text, struct view *out,
               struct error *err);

/* Reads `count` elements that lie `stride` apart, and little else. */
int view_read_row(const struct specimen *specimen, int64_t start, int64_t stride, size_t count,
                  struct elements *out, struct error *err);
