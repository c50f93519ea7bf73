#include "codec/transform/schemes.h"

#include <float.h>
#include <math.h>

#include "codec/values/kernels.h"
#include "codec/values/numbers.h"

enum { LANES = 8 };

static const struct scheme schemes[] = {
    {"int8", SCHEME_PER_BLOCK, DTYPE_INT8, DTYPE_FLOAT32, 2, 64},
    {"int4", SCHEME_PER_BLOCK, DTYPE_INT4, DTYPE_FLOAT32, 2, 64},
    {"nf4", SCHEME_NF4, DTYPE_UINT4, DTYPE_FLOAT32, 8, 64},
    {"mxfp4", SCHEME_MXFP, DTYPE_FLOAT4, DTYPE_E8M0, 16, 32},
};

const struct scheme *scheme_by_name(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(schemes); i++)
        if (strcasecmp(name, schemes[i].name) == 0)
            return &schemes[i];
    return NULL;
}

void loss_add(struct loss *sum, struct loss more)
{
    sum->squared_values += more.squared_values;
    sum->squared_errors += more.squared_errors;
    sum->largest_error = fmax(sum->largest_error, more.largest_error);
}

/* Gives the largest magnitude of each block in each lane of a vector. */
static void fold_into_lanes(const float *values, size_t count, size_t block, float *out)
{
    for (const float *end = values + count; values < end; out += LANES) {
        int32_t lanes[LANES] = {0};
        for (size_t done = 0; done < block; done += LANES, values += LANES) {
#pragma GCC unroll 8
            for (size_t k = 0; k < LANES; k++)
                lanes[k] = larger_magnitude(lanes[k], values[k]);
        }
#pragma GCC unroll 8
        for (size_t k = 0; k < LANES; k++)
            out[k] = float_of_bits((uint32_t)lanes[k]);
    }
}

/* The lanes are then halved for all blocks together, which is quicker than for one at a time. */
static void find_largest(const float *values, size_t count, size_t block, float *largest)
{
    float halves[2][SCHEME_BATCH / 2];
    if (block > LANES) {
        fold_into_lanes(values, count, block, halves[1]);
        values = halves[1];
        count = count / block * LANES;
        block = LANES;
    }
    for (unsigned turn = 0; block > 1; block /= 2, turn ^= 1) {
        float *out = block == 2 ? largest : halves[turn];
        count /= 2;
#pragma omp simd
        for (size_t i = 0; i < count; i++) {
            /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): the turn before has set it. */
            int32_t first = larger_magnitude(0, values[2 * i]);
            out[i] = float_of_bits((uint32_t)larger_magnitude(first, values[2 * i + 1]));
        }
        values = out;
    }
}

/* Only NF4 allows a scale of 0, and the highest code must not come back as an infinity. */
static float scale_for(const struct scheme *scheme, float largest)
{
    float top = scheme->code_type == DTYPE_INT8 ? 127 : 7;
    float scale = scheme->tag == SCHEME_MXFP
                      ? float_of_bits(bits_of_float(largest) & FLOAT_INFINITY_BITS) / 4
                      : largest / top;
    if (scheme->tag == SCHEME_PER_BLOCK && isinf(scale * top))
        return nextafterf(scale, 0);
    return scale > FLT_MIN ? scale : FLT_MIN;
}

static bool find_scales(struct batch *batch, float limit)
{
    size_t count = batch->count / batch->block;
    find_largest(batch->values, batch->count, batch->block, batch->scales);
    if (!islessequal(largest_magnitude(batch->scales, count), limit))
        return false;
    for (size_t i = 0; batch->scheme->tag != SCHEME_NF4 && i < count; i++)
        batch->scales[i] = scale_for(batch->scheme, batch->scales[i]);
    return true;
}

/* Adding 1.5 * 2^23 rounds, ties to even, and leaves the integer in the lowest bits. */
static void nearest_integers(float *ratios, size_t count, uint8_t *codes)
{
#pragma omp simd
    for (size_t i = 0; i < count; i++) {
        float shifted = ratios[i] + 0x1.8p23F;
        codes[i] = (uint8_t)bits_of_float(shifted);
        ratios[i] = shifted - 0x1.8p23F;
    }
}

static void nearest_nf4(const float *ratios, size_t count, uint8_t *codes)
{
    float borders[COUNT_OF(nf4_levels) - 1];
    for (size_t k = 0; k < COUNT_OF(borders); k++)
        borders[k] = (nf4_levels[k] + nf4_levels[k + 1]) / 2;
#pragma omp simd
    for (size_t i = 0; i < count; i++) {
        int32_t code = 0;
#pragma GCC unroll 15
        for (size_t k = 0; k < COUNT_OF(borders); k++)
            code += ratios[i] > borders[k];
        codes[i] = (uint8_t)code;
    }
}

/* Replaces each ratio by the level that its code stands for. */
static void choose_codes(const struct scheme *scheme, float *ratios, size_t count, uint8_t *codes)
{
    static const float float4_levels[16] = {0, 0.5F,  1,  1.5F,  2,  3,  4,  6,
                                            0, -0.5F, -1, -1.5F, -2, -3, -4, -6};
    if (scheme->tag == SCHEME_PER_BLOCK) {
        nearest_integers(ratios, count, codes);
    } else if (scheme->tag == SCHEME_NF4) {
        nearest_nf4(ratios, count, codes);
        kernels_best()->lookup(codes, count, nf4_levels, 1, ratios);
    } else {
        convert_from_float32(dtype_by_tag(scheme->code_type), ratios, count, codes);
        kernels_best()->lookup(codes, count, float4_levels, 1, ratios);
    }
}

/* The sums are in units of the largest scale, so that float32 can hold them. */
static struct loss measure(const struct batch *batch, const float *scales, const float *levels)
{
    float unit = fmaxf(largest_magnitude(batch->scales, batch->count / batch->block), FLT_MIN);
    float per_unit = 1 / unit;
    const float *values = batch->values;
    float signal = 0;
    float noise = 0;
    int32_t worst = 0;
#pragma omp simd reduction(+ : signal, noise) reduction(max : worst)
    for (size_t i = 0; i < batch->count; i++) {
        float error = scales[i] * levels[i] - values[i];
        signal += (values[i] * per_unit) * (values[i] * per_unit);
        noise += (error * per_unit) * (error * per_unit);
        worst = larger_magnitude(worst, error);
    }
    double squared_unit = (double)unit * (double)unit;
    return (struct loss){(double)signal * squared_unit, (double)noise * squared_unit,
                         (double)float_of_bits((uint32_t)worst)};
}

static struct loss encode(const struct batch *batch, uint8_t *codes)
{
    float scales[SCHEME_BATCH];
    float ratios[SCHEME_BATCH];
    const float *values = batch->values;
    for (size_t at = 0, number = 0; at < batch->count; at += batch->block) {
        float scale = batch->scales[number++];
        float divisor = scale == 0 ? 1 : scale;
        size_t end = at + batch->block;
#pragma omp simd
        for (size_t i = at; i < end; i++) {
            scales[i] = scale;
            ratios[i] = values[i] / divisor;
        }
    }
    choose_codes(batch->scheme, ratios, batch->count, codes);
    return measure(batch, scales, ratios);
}

WIDE static bool find_scales_wide(struct batch *batch, float limit)
{
    return find_scales(batch, limit);
}

WIDE static struct loss encode_wide(const struct batch *batch, uint8_t *codes)
{
    return encode(batch, codes);
}

bool batch_find_scales(struct batch *batch, float limit)
{
    return (runs_wide() ? find_scales_wide : find_scales)(batch, limit);
}

struct loss batch_encode(const struct batch *batch, uint8_t *codes)
{
    return (runs_wide() ? encode_wide : encode)(batch, codes);
}
