/* A dense tensor as another format stores it. */
#pragma once

#include "codec/volume/builder.h"

struct foreign_tensor {
    const struct dtype *type; /* A bool takes a byte; other sub-byte types are packed. */
    uint32_t rank;
    uint64_t shape[MAX_RANK];
    bool column_major, big_endian;
    uint64_t offset, size; /* Of its data in the file. */
};

/* The bytes that its shape calls for; saturates. */
static inline uint64_t foreign_size(const struct foreign_tensor *tensor)
{
    uint64_t bits = tensor->type->kind == KIND_BOOL ? 8 : tensor->type->bits;
    return packed_size(bits, size_product(tensor->shape, tensor->rank));
}

/* Adds a tensor of the builder's source. One that Hurray stores otherwise is converted as it is
 * read. */
int foreign_add(struct builder *builder, struct span name, const struct foreign_tensor *tensor,
                struct error *err);
