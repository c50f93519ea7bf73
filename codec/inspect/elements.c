#include "codec/inspect/elements.h"

#include <float.h>
#include <math.h>

#include "codec/values/numbers.h"

_Static_assert(LDBL_MANT_DIG >= 64 && LDBL_MAX_EXP >= 16384,
               "a long double must hold any 64-bit integer, and the square of any double");

int elements_new(const struct dtype *type, size_t count, struct elements *out, struct error *err)
{
    size_t width = dtype_width(type);
    *out = (struct elements){type, count, NULL};
    NEW_RAW(out->data, (count + LANES) * width, err);
    memset(out->data + count * width, 0, LANES * width);
    return 0;
}

void elements_free(struct elements *elements)
{
    free(elements->data);
}

struct elements elements_part(const struct elements *all, size_t first, size_t most)
{
    return (struct elements){all->type, min_u64(most, all->count - first),
                             all->data + first * dtype_width(all->type)};
}

/* The difference of two such integers is exact in a double too. */
static bool are_small_integers(const struct elements *elements)
{
    const uint64_t *codes = (const void *)elements->data;
    uint64_t bias = elements->type->kind == KIND_SIGNED ? (uint64_t)1 << 52 : 0;
    uint64_t all = 0;
    for (size_t i = 0; i < elements->count; i++)
        all |= codes[i] + bias;
    return all >> 53 == 0;
}

/* The type of float in which they are worked on, which may be their own. */
static const struct dtype *wider_type(const struct elements *elements, bool doubled)
{
    const struct dtype *type = elements->type;
    if (type->kind == KIND_FLOAT && type->bits < 32)
        return dtype_by_tag(DTYPE_FLOAT32);
    bool fits = type->kind == KIND_FLOAT     ? doubled && type->bits == 32
                : type->kind == KIND_COMPLEX ? false
                                             : type->bits < 64 || are_small_integers(elements);
    return fits ? dtype_by_tag(DTYPE_FLOAT64) : type;
}

static void widen_to_float64(const struct elements *in, double *out)
{
#define WIDEN(from)                                                                                \
    for (size_t i = 0; i < in->count; i++)                                                         \
        out[i] = (double)((const from *)(const void *)in->data)[i];                                \
    return

    size_t width = dtype_width(in->type);
    /* Negative for a signed type, and 0 for a float. */
    switch (in->type->kind == KIND_FLOAT    ? 0
            : in->type->kind == KIND_SIGNED ? -(int)width
                                            : (int)width) {
    case 0:
        WIDEN(float);
    case 1:
        WIDEN(uint8_t);
    case 2:
        WIDEN(uint16_t);
    case 4:
        WIDEN(uint32_t);
    case -1:
        WIDEN(int8_t);
    case -2:
        WIDEN(int16_t);
    case -4:
        WIDEN(int32_t);
    default:
        WIDEN(int64_t);
    }
#undef WIDEN
}

int elements_widen(struct elements *elements, bool doubled, struct error *err)
{
    for (const struct dtype *type; (type = wider_type(elements, doubled)) != elements->type;) {
        struct elements wide;
        TRY(elements_new(type, elements->count, &wide, err));
        if (type->tag == DTYPE_FLOAT32)
            widen_to_float32(elements->type, elements->data, wide.count, (void *)wide.data);
        else
            widen_to_float64(elements, (void *)wide.data);
        elements_free(elements);
        *elements = wide;
    }
    return 0;
}

struct number number_at(const struct elements *elements, size_t position)
{
    const struct dtype *type = elements->type;
    const void *code = elements->data + position * dtype_width(type);
    const float *floats = code;
    const double *doubles = code;
    struct number number = {0};
    if (type->kind == KIND_COMPLEX) {
        number.real = type->bits == 64 ? (long double)floats[0] : (long double)doubles[0];
        number.imaginary = type->bits == 64 ? (long double)floats[1] : (long double)doubles[1];
    } else if (elements_are_wide(elements)) {
        number.real = (long double)wide_at(elements, position);
    } else if (type->kind == KIND_FLOAT) {
        number.real = (long double)float_decode(type, load_le(code, dtype_width(type)));
    } else if (type->tag == DTYPE_UINT64) {
        number.real = load_le(code, 8);
    } else {
        number.real = type->bits == 64 ? (int64_t)load_le(code, 8) : integer_at(type, code, 0);
    }
    return number;
}

long double real_at(const struct elements *elements, size_t position)
{
    struct number z = number_at(elements, position);
    return elements->type->kind == KIND_COMPLEX ? sqrtl(z.real * z.real + z.imaginary * z.imaginary)
                                                : z.real;
}
