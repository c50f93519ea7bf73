/* The five quantization schemes: their fields, their rules, and where their parameters lie. */
#pragma once

#include "codec/format/descriptor.h"

void quantization_fields(struct fields *f, struct descriptor *d);
/* For a descriptor that has the section. */
int quantization_validate(const struct descriptor *d, struct error *err);
/* NULL if the tensor is not quantized by a scheme that we know. */
const char *quantization_name(const struct descriptor *d);

/* Of the buffers after the layout's: 0, 1 or 2. */
unsigned quantization_buffer_count(const struct descriptor *d);
/* "scales", "zero_points" or NULL. */
const char *quantization_role(const struct descriptor *d, unsigned buffer);

/* The parameter arrays of a valid quantized tensor. */
struct parameters {
    uint64_t count; /* Of scales, and of zero points if there are any. */
    const struct dtype *scale_type;
    uint32_t scale_buffer, zero_point_buffer; /* Or NO_BUFFER. */
    uint64_t zero_point_offset;               /* They follow the scales in a shared buffer. */
};

struct parameters quantization_parameters(const struct descriptor *d);

/* The shape by which a row- or column-major tensor is addressed. It is the logical shape, unless
 * the buffer is exactly as large as one whose last block along the axis is padded to full size. */
void quantization_stored_shape(const struct descriptor *d, uint64_t *shape);
