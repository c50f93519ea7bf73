/* The arithmetic of `pack --quantize`: from blocks of float32 to their scales and codes.
 * docs/transforms.md states it. */
#pragma once

#include "codec/format/descriptor.h"

struct scheme {
    const char *name;
    uint8_t tag, code_type, scale_type;
    uint32_t smallest_block, largest_block;
};

/* NULL if there is none. */
const struct scheme *scheme_by_name(const char *name);

/* What quantizing has changed. */
struct loss {
    double squared_values, squared_errors, largest_error;
};

void loss_add(struct loss *sum, struct loss more);

/* The most elements that one call takes. Any block divides it. */
enum { SCHEME_BATCH = 2048 };

struct batch {
    const struct scheme *scheme;
    const float *values;
    size_t count, block;
    float *scales; /* One for each block. */
};

/* Fills in the scales. Gives false if a value is NaN, or beyond `limit` in either direction. */
bool batch_find_scales(struct batch *batch, float limit);
/* Then gives a byte for each code. */
struct loss batch_encode(const struct batch *batch, uint8_t *codes);
