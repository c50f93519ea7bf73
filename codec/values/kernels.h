/* The inner loops of decoding. Every set gives the same bits. */
#pragma once

#include "codec/base/number.h"

struct kernels {
    const char *name;
    /* Two bytes from each of `size` bytes, low nibble first. */
    void (*unpack_nibbles)(const uint8_t *in, size_t size, bool is_signed, uint8_t *out);
    /* scale * (code - zero), where the subtraction does not overflow. */
    void (*affine)(const uint8_t *codes, size_t count, bool is_signed, int32_t zero, float scale,
                   float *out);
    /* scale * levels[code], for codes below 16. */
    void (*lookup)(const uint8_t *codes, size_t count, const float levels[16], float scale,
                   float *out);
    void (*widen_bfloat16)(const uint16_t *in, size_t count, float *out);
};

extern const struct kernels portable_kernels;
/* The fastest set that this processor runs. */
const struct kernels *kernels_best(void);
