#include "codec/values/numbers.h"

#include <math.h>

#include "codec/values/kernels.h"

enum { BATCH = 4096 }; /* Elements on the stack. */

const float nf4_levels[16] = {
    -1.0F,
    -0.6961928009986877F,
    -0.5250730514526367F,
    -0.39491748809814453F,
    -0.28444138169288635F,
    -0.18477343022823334F,
    -0.09105003625154495F,
    0.0F,
    0.07958029955625534F,
    0.16093020141124725F,
    0.24611230194568634F,
    0.33791524171829224F,
    0.44070982933044434F,
    0.5626170039176941F,
    0.7229568362236023F,
    1.0F,
};

static uint64_t ones(unsigned bits)
{
    return bits >= 64 ? UINT64_MAX : ((uint64_t)1 << bits) - 1;
}

/* All bits but the sign. */
static uint64_t magnitude_mask(const struct dtype *type)
{
    return ones(type->exponent_bits + type->mantissa_bits);
}

static uint64_t infinity_code(const struct dtype *type)
{
    return magnitude_mask(type) & ~ones(type->mantissa_bits);
}

static double decode_magnitude(const struct dtype *type, uint64_t code)
{
    int exponent = (int)(code >> type->mantissa_bits);
    uint64_t mantissa = code & ones(type->mantissa_bits);
    if (type->specials == SPECIALS_IEEE && code >= infinity_code(type))
        return mantissa ? (double)NAN : HUGE_VAL;
    if (type->specials == SPECIALS_NAN && code == magnitude_mask(type))
        return (double)NAN;
    if (exponent == 0 && type->mantissa_bits) /* Subnormal. float8_e8m0 has none, and no zero. */
        exponent = 1;
    else
        mantissa |= (uint64_t)1 << type->mantissa_bits;
    return ldexp((double)mantissa, exponent - dtype_bias(type) - (int)type->mantissa_bits);
}

double float_decode(const struct dtype *type, uint64_t code)
{
    if (type->specials == SPECIALS_FNUZ && code == magnitude_mask(type) + 1)
        return (double)NAN;
    double magnitude = decode_magnitude(type, code & magnitude_mask(type));
    return code > magnitude_mask(type) ? -magnitude : magnitude;
}

static uint64_t overflow_code(const struct dtype *type)
{
    return type->specials == SPECIALS_IEEE
               ? infinity_code(type)
               : magnitude_mask(type) + (type->specials == SPECIALS_FNUZ);
}

double float_largest(const struct dtype *type)
{
    return float_decode(type, overflow_code(type) - (type->specials != SPECIALS_NONE));
}

bool float_holds(const struct dtype *type, double value)
{
    if (!isfinite(value))
        return isnan(value) ? type->specials != SPECIALS_NONE : type->specials == SPECIALS_IEEE;
    double largest = float_largest(type);
    int last_place = ilogb(largest) - (int)type->mantissa_bits;
    return nearbyint(ldexp(fabs(value), -last_place)) <= ldexp(largest, -last_place);
}

static uint64_t encode_magnitude(const struct dtype *type, double value)
{
    uint64_t overflow = overflow_code(type);
    int lowest = (type->mantissa_bits ? 1 : 0) - dtype_bias(type);
    if (isnan(value))
        return type->specials == SPECIALS_IEEE ? overflow | (uint64_t)1 << (type->mantissa_bits - 1)
                                               : overflow;
    if (isinf(value))
        return overflow;

    int exponent = value < ldexp(1, lowest) ? lowest : ilogb(value);
    uint64_t units = (uint64_t)nearbyint(ldexp(value, (int)type->mantissa_bits - exponent));
    /* `units` holds the leading one, which carries into the exponent field by itself. */
    uint64_t code = ((uint64_t)(exponent - lowest) << type->mantissa_bits) + units;
    return min_u64(type->mantissa_bits || !code ? code : code - 1, overflow);
}

uint64_t float_encode(const struct dtype *type, double value)
{
    uint64_t sign = signbit(value) ? ones(type->bits) & ~magnitude_mask(type) : 0;
    uint64_t magnitude = encode_magnitude(type, fabs(value));
    return type->specials == SPECIALS_FNUZ && !magnitude ? 0 : sign | magnitude;
}

/* Cuts an integer to its type's bits, and extends its sign as unpacking does. */
static uint64_t wrap(const struct dtype *type, uint64_t value)
{
    uint64_t sign = type->kind == KIND_SIGNED ? (uint64_t)1 << (type->bits - 1) : 0;
    return ((value & ones(type->bits)) ^ sign) - sign;
}

int64_t integer_at(const struct dtype *type, const void *elements, size_t position)
{
    const uint8_t *element = (const uint8_t *)elements + position * dtype_width(type);
    return (int64_t)wrap(type, type->bits <= 8    ? *element
                               : type->bits == 16 ? load_le(element, 2)
                                                  : load_le(element, 4));
}

void widen_to_float32(const struct dtype *type, const void *in, size_t count, float *out)
{
    const uint8_t *codes = in;
    float table[256];
    if (type->tag == DTYPE_FLOAT32) {
        memcpy(out, in, count * sizeof *out);
    } else if (type->tag == DTYPE_BFLOAT16) {
        kernels_best()->widen_bfloat16(in, count, out);
    } else if (type->tag == DTYPE_FLOAT16) {
        kernels_best()->widen_float16(in, count, out);
    } else {
        for (unsigned code = 0; code < COUNT_OF(table); code++)
            table[code] = (float)float_decode(type, code);
        for (size_t i = 0; i < count; i++)
            out[i] = table[codes[i]];
    }
}

static uint64_t integer_encode(const struct dtype *type, double value)
{
    unsigned bits = type->bits - (type->kind == KIND_SIGNED);
    double limit = ldexp(1, (int)bits);
    value = isnan(value) ? 0 : nearbyint(value);
    if (value >= limit)
        return ones(bits);
    if (value >= 0)
        return (uint64_t)value;
    return type->kind == KIND_SIGNED ? (uint64_t)(int64_t)fmax(value, -limit) : 0;
}

/* A complex number is two floats of this type. */
static const struct dtype *part_of(const struct dtype *type)
{
    return type->kind == KIND_COMPLEX
               ? dtype_by_tag(type->bits == 64 ? DTYPE_FLOAT32 : DTYPE_FLOAT64)
               : type;
}

static struct narrowing narrowing_to(const struct dtype *type)
{
    int shift = 23 - (int)type->mantissa_bits;
    int32_t sign = (int32_t)magnitude_mask(type) + 1;
    return (struct narrowing){
        .shift = shift,
        .smallest_normal = (int32_t)bits_of_float(ldexpf(1, 1 - dtype_bias(type))),
        .subnormal_anchor = ldexpf(1, 1 - dtype_bias(type) + shift),
        .overflow = (int32_t)overflow_code(type),
        .nan = (int32_t)encode_magnitude(type, (double)NAN),
        .sign = sign,
        .sign_of_zero = type->specials == SPECIALS_FNUZ ? 0 : sign,
    };
}

static void narrow_to_bytes(const float *in, size_t count, struct narrowing how, uint8_t *out)
{
    uint16_t codes[BATCH];
    for (size_t done = 0, size; done < count; done += size) {
        size = min_u64(count - done, BATCH);
        kernels_best()->narrow(in + done, size, how, codes);
#pragma omp simd
        for (size_t i = 0; i < size; i++)
            out[done + i] = (uint8_t)codes[i];
    }
}

static void convert_each(const struct dtype *type, const float *in, size_t count, void *out)
{
    const struct dtype *part = part_of(type);
    memset(out, 0, count * dtype_width(type));
    for (size_t i = 0; i < count; i++) {
        double value = (double)in[i];
        uint64_t code = part->kind == KIND_FLOAT  ? float_encode(part, value)
                        : part->kind == KIND_BOOL ? value != 0
                                                  : integer_encode(part, value);
        store_le((uint8_t *)out + i * dtype_width(type), code, dtype_width(part));
    }
}

void convert_from_float32(const struct dtype *type, const float *in, size_t count, void *out)
{
    if (type->tag == DTYPE_FLOAT32) {
        memcpy(out, in, count * sizeof *in);
    } else if (type->tag == DTYPE_FLOAT64) {
        for (size_t i = 0; i < count; i++)
            ((double *)out)[i] = (double)in[i];
    } else if (!type->mantissa_bits) {
        convert_each(type, in, count, out);
    } else if (type->bits == 16) {
        kernels_best()->narrow(in, count, narrowing_to(type), out);
    } else {
        narrow_to_bytes(in, count, narrowing_to(type), out);
    }
}

/* Rounds to odd, if a rounding to fewer bits is to follow. */
void shorten_doubles(const double *in, size_t count, const struct dtype *to, float *out)
{
    bool to_odd = to->bits < 32;
    for (size_t i = 0; i < count; i++) {
        float nearest = (float)in[i];
        bool inexact = to_odd && islessgreater((double)nearest, in[i]);
        bool beyond = fabs((double)nearest) > fabs(in[i]);
        out[i] = float_of_bits((bits_of_float(nearest) - (inexact && beyond)) | inexact);
    }
}

void convert_floats(const struct dtype *from, const void *in, size_t count, const struct dtype *to,
                    void *out)
{
    float wide[BATCH];
    if (from->tag == DTYPE_FLOAT32) {
        convert_from_float32(to, in, count, out);
    } else if (to->tag == DTYPE_FLOAT32 && from->tag != DTYPE_FLOAT64) {
        widen_to_float32(from, in, count, out);
    } else {
        for (size_t done = 0, size; done < count; done += size) {
            const void *next = (const uint8_t *)in + done * dtype_width(from);
            size = min_u64(count - done, BATCH);
            if (from->tag == DTYPE_FLOAT64)
                shorten_doubles(next, size, to, wide);
            else
                widen_to_float32(from, next, size, wide);
            convert_from_float32(to, wide, size, (uint8_t *)out + done * dtype_width(to));
        }
    }
}

/* A double has over twice the precision of any narrower type, so rounding twice does no harm. */
static uint64_t add_codes(const struct dtype *type, uint64_t a, uint64_t b)
{
    if (type->kind == KIND_FLOAT)
        return float_encode(type, float_decode(type, a) + float_decode(type, b));
    return type->kind == KIND_BOOL ? a | b : wrap(type, a + b);
}

void add_elements(const struct dtype *type, void *sum, const void *term, size_t count)
{
    const struct dtype *part = part_of(type);
    size_t width = dtype_width(part);
    count *= type->bits / part->bits;
    if (part->tag == DTYPE_FLOAT32) {
        for (size_t i = 0; i < count; i++)
            ((float *)sum)[i] += ((const float *)term)[i];
        return;
    }
    for (size_t at = 0; at < count * width; at += width) {
        uint8_t *element = (uint8_t *)sum + at;
        store_le(
            element,
            add_codes(part, load_le(element, width), load_le((const uint8_t *)term + at, width)),
            width);
    }
}
