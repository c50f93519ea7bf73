/* A dense tensor as another format stores it. */
#pragma once

#include "codec/volume/builder.h"

enum { NEGATED_REAL = 1, NEGATED_IMAGINARY = 2 };

struct foreign_tensor {
    const struct dtype *type; /* A bool takes a byte; other sub-byte types are packed. */
    uint32_t rank;
    uint64_t shape[MAX_RANK];
    bool column_major, big_endian;
    uint64_t offset, size;  /* Of its data. */
    uint32_t source;        /* The number of the source that has it. */
    const int64_t *strides; /* In elements and not negative; NULL if it is dense. */
    uint8_t negated;        /* The parts of its floats that are stored with the wrong sign. */
};

/* The bytes that its shape calls for; saturates. */
static inline uint64_t foreign_size(const struct foreign_tensor *tensor)
{
    uint64_t bits = tensor->type->kind == KIND_BOOL ? 8 : tensor->type->bits;
    return packed_size(bits, size_product(tensor->shape, tensor->rank));
}

/* Adds a tensor that lies in a source of the builder's volume. One that Hurray stores otherwise is
 * converted as it is read. */
int foreign_add(struct builder *builder, struct span name, const struct foreign_tensor *tensor,
                struct error *err);
