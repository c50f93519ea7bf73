#include "codec/values/numbers.h"

#include <math.h>

#include "codec/values/kernels.h"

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

static uint64_t encode_magnitude(const struct dtype *type, double value)
{
    uint64_t overflow = type->specials == SPECIALS_IEEE
                            ? infinity_code(type)
                            : magnitude_mask(type) + (type->specials == SPECIALS_FNUZ);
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

static float widen_float16(uint32_t code)
{
    /* Shifted into place, the bits are the value times 2^-112, subnormals included. */
    float scaled;
    store_le(&scaled,
             (code & 0x8000) << 16 | (code & 0x7FFF) << 13 |
                 ((code & 0x7C00) == 0x7C00 ? 0x7F800000 : 0),
             4);
    return scaled * 0x1p112F;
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
        for (size_t i = 0; i < count; i++)
            out[i] = widen_float16(((const uint16_t *)in)[i]);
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

void convert_from_float32(const struct dtype *type, const float *in, size_t count, void *out)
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
