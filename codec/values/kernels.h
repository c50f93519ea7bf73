/* The inner loops of decoding and casting. Every set gives the same bits. */
#pragma once

#include "codec/base/number.h"

/* Compiles a function, with all that it calls, for wider vectors than every processor has. Call it
 * only if runs_wide(). */
#ifdef __x86_64__
#define WIDE __attribute__((target("avx2,f16c"), flatten))
#define runs_wide() __builtin_cpu_supports("avx2") /* Every such processor has F16C. */
#else
#define WIDE
#define runs_wide() false
#endif

enum { FLOAT_MAGNITUDE_BITS = 0x7FFFFFFF, FLOAT_INFINITY_BITS = 0x7F800000 };

static inline uint32_t bits_of_float(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Magnitudes order as their bits do, and NaNs above them all. */
static inline int32_t larger_magnitude(int32_t largest, float value)
{
    int32_t size = (int32_t)(bits_of_float(value) & FLOAT_MAGNITUDE_BITS);
    return size > largest ? size : largest;
}

static inline float largest_magnitude(const float *values, size_t count)
{
    int32_t largest = 0;
#pragma omp simd reduction(max : largest)
    for (size_t i = 0; i < count; i++)
        largest = larger_magnitude(largest, values[i]);
    return float_of_bits((uint32_t)largest);
}

/* How to round a float32 to a float of at most 16 bits that has a sign and a mantissa. */
struct narrowing {
    int32_t shift;                             /* The mantissa bits that go. */
    int32_t smallest_normal;                   /* As a float32's bits. */
    float subnormal_anchor;                    /* Its last place is worth the smallest subnormal. */
    int32_t overflow, nan, sign, sign_of_zero; /* Codes. */
};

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
    void (*widen_float16)(const uint16_t *in, size_t count, float *out);
    void (*narrow)(const float *in, size_t count, struct narrowing how, uint16_t *out);
};

extern const struct kernels portable_kernels;
/* The fastest set that this processor runs. */
const struct kernels *kernels_best(void);
