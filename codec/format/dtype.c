#include "codec/format/dtype.h"

static const struct dtype types[] = {
    {0x01, "float16", 16, KIND_FLOAT, "<f2", "F16", 5, 10, SPECIALS_IEEE},
    {0x02, "bfloat16", 16, KIND_FLOAT, NULL, "BF16", 8, 7, SPECIALS_IEEE},
    {0x03, "float32", 32, KIND_FLOAT, "<f4", "F32", 8, 23, SPECIALS_IEEE},
    {0x04, "float64", 64, KIND_FLOAT, "<f8", "F64", 11, 52, SPECIALS_IEEE},
    {0x10, "int8", 8, KIND_SIGNED, "|i1", "I8", 0, 0, SPECIALS_NONE},
    {0x11, "uint8", 8, KIND_UNSIGNED, "|u1", "U8", 0, 0, SPECIALS_NONE},
    {0x12, "int16", 16, KIND_SIGNED, "<i2", "I16", 0, 0, SPECIALS_NONE},
    {0x13, "uint16", 16, KIND_UNSIGNED, "<u2", "U16", 0, 0, SPECIALS_NONE},
    {0x14, "int32", 32, KIND_SIGNED, "<i4", "I32", 0, 0, SPECIALS_NONE},
    {0x15, "uint32", 32, KIND_UNSIGNED, "<u4", "U32", 0, 0, SPECIALS_NONE},
    {0x16, "int64", 64, KIND_SIGNED, "<i8", "I64", 0, 0, SPECIALS_NONE},
    {0x17, "uint64", 64, KIND_UNSIGNED, "<u8", "U64", 0, 0, SPECIALS_NONE},
    {0x20, "bool", 1, KIND_BOOL, "|b1", "BOOL", 0, 0, SPECIALS_NONE},
    {0x40, "float8_e4m3", 8, KIND_FLOAT, NULL, "F8_E4M3", 4, 3, SPECIALS_NAN},
    {0x41, "float8_e5m2", 8, KIND_FLOAT, NULL, "F8_E5M2", 5, 2, SPECIALS_IEEE},
    {0x42, "float8_e8m0", 8, KIND_FLOAT, NULL, "F8_E8M0", 8, 0, SPECIALS_NAN},
    {0x43, "float4_e2m1", 4, KIND_FLOAT, NULL, "F4", 2, 1, SPECIALS_NONE},
    {0x44, "float6_e2m3", 6, KIND_FLOAT, NULL, "F6_E2M3", 2, 3, SPECIALS_NONE},
    {0x45, "float6_e3m2", 6, KIND_FLOAT, NULL, "F6_E3M2", 3, 2, SPECIALS_NONE},
    {0x46, "float128", 128, KIND_FLOAT, NULL, NULL, 15, 112, SPECIALS_IEEE},
    {0x48, "int4", 4, KIND_SIGNED, "|i1", "I8", 0, 0, SPECIALS_NONE},
    {0x49, "uint4", 4, KIND_UNSIGNED, "|u1", "U8", 0, 0, SPECIALS_NONE},
    {0x4A, "int2", 2, KIND_SIGNED, "|i1", "I8", 0, 0, SPECIALS_NONE},
    {0x4B, "uint2", 2, KIND_UNSIGNED, "|u1", "U8", 0, 0, SPECIALS_NONE},
    {0x50, "complex64", 64, KIND_COMPLEX, "<c8", "C64", 0, 0, SPECIALS_NONE},
    {0x51, "complex128", 128, KIND_COMPLEX, "<c16", NULL, 0, 0, SPECIALS_NONE},
};

static const struct dtype extensions[] = {
    {0xF0, "float8_e4m3fnuz", 8, KIND_FLOAT, NULL, "F8_E4M3FNUZ", 4, 3, SPECIALS_FNUZ},
    {0xF1, "float8_e5m2fnuz", 8, KIND_FLOAT, NULL, "F8_E5M2FNUZ", 5, 2, SPECIALS_FNUZ},
};

const struct dtype *dtype_at(size_t position)
{
    return position < COUNT_OF(types) ? &types[position] : NULL;
}

const struct dtype *dtype_by_tag(uint8_t tag)
{
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].tag == tag)
            return &types[i];
    return NULL;
}

const struct dtype *dtype_by_name(struct span name)
{
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (span_is(name, types[i].name))
            return &types[i];
    return NULL;
}

const struct dtype *dtype_by_any_name(struct span name)
{
    for (size_t i = 0; i < COUNT_OF(extensions); i++)
        if (span_is(name, extensions[i].name))
            return &extensions[i];
    return dtype_by_name(name);
}

const struct dtype *dtype_by_safetensors_name(struct span name)
{
    for (size_t i = 0; i < COUNT_OF(types) + COUNT_OF(extensions); i++) {
        const struct dtype *type =
            i < COUNT_OF(types) ? &types[i] : &extensions[i - COUNT_OF(types)];
        if (type->safetensors && span_is(name, type->safetensors))
            return type;
    }
    return NULL;
}

const struct dtype *dtype_of_extension(uint8_t tag)
{
    for (size_t i = 0; i < COUNT_OF(extensions); i++)
        if (extensions[i].tag == tag)
            return &extensions[i];
    return NULL;
}

bool dtype_holds(const struct dtype *type, int64_t value)
{
    int64_t values = (int64_t)1 << type->bits;
    int64_t lowest = type->kind == KIND_SIGNED ? -values / 2 : 0;
    return value >= lowest && value < lowest + values;
}

uint64_t packed_size(uint64_t bits, uint64_t count)
{
    uint128 size = ((uint128)bits * count + 7) / 8;
    return count == UINT64_MAX || size > UINT64_MAX ? UINT64_MAX : (uint64_t)size;
}

uint64_t written_size(uint64_t bits, uint64_t count)
{
    return packed_size(bits, bits == 6 ? round_up(count, 4) : count);
}
