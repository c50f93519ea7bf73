/* Stretches of a tensor's values that are kept in memory. In some tensors a short range costs
 * nearly what a long one does: it has a few elements of each thin member, or of each stored column.
 * A whole band of such a tensor is read at once, and serves the reads that follow. */
#pragma once

#include "codec/source/blocks.h"
#include "codec/values/tensor.h"

#define LARGEST_BAND (32 * MIB) /* In bytes. */

struct bands;

struct band_ops {
    /* Reads a range without the help of a band. */
    int (*read)(const struct tensor *, uint64_t first, size_t count, void *out, struct error *);
    /* Is told of a read whose band is missing, and sets `due` if that should be made now. */
    int (*is_due)(struct bands *, const struct tensor *, uint64_t first, size_t count, bool *due,
                  struct error *);
};

struct bands {
    struct source source; /* Never read: it is the owner of the blocks. */
    struct blocks blocks;
    const struct band_ops *ops;
    struct values *values;
    uint32_t index;
    size_t width;    /* Of an element. */
    uint64_t length; /* Of a band, in elements. */
};

/* For a tensor that is not quantized. `length` is cut to the largest band. */
void bands_init(struct bands *bands, const struct band_ops *ops, const struct tensor *tensor,
                uint64_t length);
/* No read may be under way. */
void bands_free(struct bands *bands);

/* Reads a range from its bands, or by `read` where they are missing and not due. Safe on many
 * threads. The bands of all tensors share one budget. */
int bands_read(struct bands *bands, const struct tensor *tensor, uint64_t first, size_t count,
               void *out, struct error *err);
