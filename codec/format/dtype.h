/* Element types. Adding one is adding a row to the table in dtype.c. */
#pragma once

#include "codec/base/bytes.h"

enum {
    DTYPE_FLOAT16 = 0x01,
    DTYPE_BFLOAT16 = 0x02,
    DTYPE_FLOAT32 = 0x03,
    DTYPE_FLOAT64 = 0x04,
    DTYPE_INT8 = 0x10,
    DTYPE_UINT8 = 0x11,
    DTYPE_INT32 = 0x14,
    DTYPE_UINT32 = 0x15,
    DTYPE_UINT64 = 0x17,
    DTYPE_E8M0 = 0x42,
    DTYPE_FLOAT4 = 0x43,
    DTYPE_FLOAT128 = 0x46,
    DTYPE_INT4 = 0x48,
    DTYPE_UINT4 = 0x49,
};

enum dtype_kind { KIND_BOOL, KIND_SIGNED, KIND_UNSIGNED, KIND_FLOAT, KIND_COMPLEX };

/* What a float does with its highest codes. */
enum float_specials {
    SPECIALS_NONE,
    SPECIALS_NAN,  /* All ones is NaN; there is no infinity. */
    SPECIALS_IEEE, /* The highest exponent is infinity or NaN. */
    SPECIALS_FNUZ, /* Negative zero is NaN, and the bias is one higher; there is no infinity. */
};

struct dtype {
    uint8_t tag;
    const char *name;
    unsigned bits;
    enum dtype_kind kind;
    const char *numpy;       /* The type that holds one element a slot, or NULL. */
    const char *safetensors; /* Or NULL. */
    unsigned exponent_bits, mantissa_bits;
    enum float_specials specials;
};

/* Each gives NULL if there is no such type. */
const struct dtype *dtype_at(size_t position);
const struct dtype *dtype_by_tag(uint8_t tag);
const struct dtype *dtype_by_name(struct span name);
/* These also know the types that we store as extensions, under tags of our choosing. */
const struct dtype *dtype_by_any_name(struct span name);
const struct dtype *dtype_by_safetensors_name(struct span name);
const struct dtype *dtype_of_extension(uint8_t tag);

static inline int dtype_bias(const struct dtype *type)
{
    return (1 << (type->exponent_bits - 1)) - (type->specials != SPECIALS_FNUZ);
}

/* Types, layouts, devices and memory classes all keep this range for private use. */
static inline bool tag_is_private(uint8_t tag)
{
    return tag >= 0xF0 && tag <= 0xFE;
}

/* Bytes an element takes once unpacked: a sub-byte element takes one. */
static inline size_t dtype_width(const struct dtype *type)
{
    return (type->bits + 7) / 8;
}

/* Whether an integer type of up to 32 bits can hold `value`. */
bool dtype_holds(const struct dtype *type, int64_t value);

/* The least bytes that hold `count` packed elements; saturates. */
uint64_t packed_size(uint64_t bits, uint64_t count);
/* The bytes that a writer gives them: 6-bit elements come in whole groups of four. */
uint64_t written_size(uint64_t bits, uint64_t count);
