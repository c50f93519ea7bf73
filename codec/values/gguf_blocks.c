/* A block is a few planes of bit fields, which make a small code for each element, and the scales
 * of its groups of codes. Every loop has a constant length once it is inlined, so the compiler
 * turns it into vector instructions. */
#include "codec/values/gguf_blocks.h"

#include "codec/values/kernels.h"
#include "codec/values/tensor.h"

#define INLINE __attribute__((always_inline)) static inline

INLINE float half_at(const uint8_t *in)
{
    uint32_t half = (uint32_t)load_le(in, 2);
    uint32_t sign = (half & 0x8000) << 16;
    uint32_t rest = half & 0x7FFF;
    if (rest < 0x400)
        return float_of_bits(sign | 103U << 23) * (float)rest; /* In units of 2^-24. */
    return float_of_bits(sign | ((rest << 13) + ((rest < 0x7C00 ? 112U : 224U) << 23)));
}

/* Takes `size` bytes apart: the lowest `bits` of each, then the next ones, and so on. Each field is
 * added to a code at bit `at`. Those at bit 0 come first. */
INLINE void add_fields(const uint8_t *restrict in, size_t size, unsigned bits, unsigned at,
                       uint8_t *restrict codes)
{
#pragma GCC unroll 8
    for (unsigned shift = 0; shift < 8; shift += bits, codes += size)
        for (size_t i = 0; i < size; i++)
            codes[i] = (uint8_t)((at ? codes[i] : 0) | (in[i] >> shift & ((1U << bits) - 1)) << at);
}

/* The same for `count` bytes in runs of `size`. */
INLINE void add_plane(const uint8_t *in, size_t count, size_t size, unsigned bits, unsigned at,
                      uint8_t *codes)
{
    for (size_t done = 0; done < count; done += size)
        add_fields(in + done, size, bits, at, codes + done * 8 / bits);
}

/* Bit i of a 32-bit word tops code i. */
INLINE void add_fifth_bits(const uint8_t *in, uint8_t *restrict codes)
{
    for (size_t i = 0; i < 4; i++) {
        uint64_t own = in[i] * 0x0101010101010101U & 0x8040201008040201U;
        uint64_t tops = (own + 0x7F7F7F7F7F7F7F7FU) >> 3 & 0x1010101010101010U;
        store_le(codes + 8 * i, load_le(codes + 8 * i, 8) | tops, 8);
    }
}

INLINE void scale_codes(const uint8_t *restrict codes, size_t count, int zero, float scale,
                        float minimum, float *restrict out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = scale * (float)((int8_t)codes[i] - zero) - minimum;
}

/* In halves, as its nibbles were stored: one load of two fresh stores would have to wait. */
INLINE void scale_small(const uint8_t *codes, int zero, float scale, float minimum, float *out)
{
    scale_codes(codes, 16, zero, scale, minimum, out);
    scale_codes(codes + 16, 16, zero, scale, minimum, out + 16);
}

/* Q4_0, Q4_1, Q5_0 and Q5_1: a scale, perhaps an offset, perhaps fifth bits, and nibbles. */
INLINE void decode_small(const uint8_t *in, unsigned bits, bool has_offset, float *out)
{
    const uint8_t *rest = in + (has_offset ? 4 : 2);
    uint8_t codes[32];
    add_fields(rest + (bits == 5 ? 4 : 0), 16, 4, 0, codes);
    if (bits == 5)
        add_fifth_bits(rest, codes);
    scale_small(codes, has_offset ? 0 : 1 << (bits - 1), half_at(in),
                has_offset ? -half_at(in + 2) : 0, out);
}

/* The codes are E2M1 floats. Doubled they are whole numbers, so the scale is halved. */
INLINE void decode_mxfp4(const uint8_t *in, float *out)
{
    uint8_t codes[32];
    add_fields(in + 1, 16, 4, 0, codes);
    for (size_t i = 0; i < 32; i++) {
        uint8_t low = codes[i] & 7;
        uint8_t size = (uint8_t)(low + (low > 4 ? low - 4 : 0) + (low == 7 ? 2 : 0));
        codes[i] = (uint8_t)(codes[i] > 7 ? -size : size);
    }
    scale_small(codes, 0, float_of_bits(*in < 2 ? 1U << (21 + *in) : (*in - 1U) << 23), 0, out);
}

/* 16 bytes of a scale and a minimum each, 64 of codes, and the units of both. */
INLINE void decode_q2_k(const uint8_t *in, float *out)
{
    float scale = half_at(in + 80);
    float minimum = half_at(in + 82);
    uint8_t codes[256];
    add_plane(in + 16, 64, 32, 2, 0, codes);
    for (size_t group = 0; group < 16; group++)
        scale_codes(codes + 16 * group, 16, 0, scale * (float)(in[group] & 15),
                    minimum * (float)(in[group] >> 4), out + 16 * group);
}

/* 32 bytes of third bits, 64 of low bits, 12 of 6-bit scales, and their unit. */
INLINE void decode_q3_k(const uint8_t *in, float *out)
{
    float unit = half_at(in + 108);
    uint8_t codes[256];
    uint8_t scales[16];
    add_plane(in + 32, 64, 32, 2, 0, codes);
    add_fields(in, 32, 1, 2, codes);
    add_fields(in + 96, 8, 4, 0, scales);
    add_fields(in + 104, 4, 2, 4, scales);
    for (size_t group = 0; group < 16; group++)
        scale_codes(codes + 16 * group, 16, 4, unit * (float)(scales[group] - 32), 0,
                    out + 16 * group);
}

/* Q4_K and Q5_K: two units, 12 bytes of 6-bit scales and minimums, perhaps 32 of fifth bits, and
 * 128 of nibbles. The last four scales and minimums have their top bits beside the first four. */
INLINE void decode_q4_k(const uint8_t *in, unsigned bits, float *out)
{
    float scale = half_at(in);
    float minimum = half_at(in + 2);
    uint8_t codes[256];
    add_plane(in + (bits == 5 ? 48 : 16), 128, 32, 4, 0, codes);
    if (bits == 5)
        add_fields(in + 16, 32, 1, 4, codes);
    for (size_t group = 0; group < 8; group++) {
        const uint8_t *packed = in + 4 + group % 4;
        int times = group < 4 ? packed[0] & 63 : (packed[8] & 15) | packed[0] >> 6 << 4;
        int less = group < 4 ? packed[4] & 63 : packed[8] >> 4 | packed[4] >> 6 << 4;
        scale_codes(codes + 32 * group, 32, 0, scale * (float)times, minimum * (float)less,
                    out + 32 * group);
    }
}

/* 128 bytes of nibbles, 64 of high bits, 16 signed scales, and their unit. */
INLINE void decode_q6_k(const uint8_t *in, float *out)
{
    float unit = half_at(in + 208);
    uint8_t codes[256];
    add_plane(in, 128, 64, 4, 0, codes);
    add_plane(in + 128, 64, 32, 2, 4, codes);
    for (size_t group = 0; group < 16; group++)
        scale_codes(codes + 16 * group, 16, 32, unit * (float)(int8_t)in[192 + group], 0,
                    out + 16 * group);
}

INLINE void decode_block(uint32_t type, const uint8_t *in, float *out)
{
    if (type == GGUF_Q4_0 || type == GGUF_Q4_1)
        decode_small(in, 4, type == GGUF_Q4_1, out);
    else if (type == GGUF_Q5_0 || type == GGUF_Q5_1)
        decode_small(in, 5, type == GGUF_Q5_1, out);
    else if (type == GGUF_Q8_0)
        scale_codes(in + 2, 32, 0, half_at(in), 0, out);
    else if (type == GGUF_MXFP4)
        decode_mxfp4(in, out);
    else if (type == GGUF_Q2_K)
        decode_q2_k(in, out);
    else if (type == GGUF_Q3_K)
        decode_q3_k(in, out);
    else if (type == GGUF_Q4_K || type == GGUF_Q5_K)
        decode_q4_k(in, type == GGUF_Q5_K ? 5 : 4, out);
    else
        decode_q6_k(in, out);
}

INLINE void decode_blocks(struct gguf_type type, const uint8_t *blocks, size_t count, float *out)
{
    for (size_t i = 0; i < count; i++)
        decode_block(type.id, blocks + i * type.block_size, out + i * type.block_elements);
}

void gguf_decode_portable(const struct gguf_type *type, const uint8_t *blocks, size_t count,
                          float *out)
{
    decode_blocks(*type, blocks, count, out);
}

WIDE static void decode_wide(const struct gguf_type *type, const uint8_t *blocks, size_t count,
                             float *out)
{
    decode_blocks(*type, blocks, count, out);
}

void gguf_decode(const struct gguf_type *type, const uint8_t *blocks, size_t count, float *out)
{
    (runs_wide() ? decode_wide : gguf_decode_portable)(type, blocks, count, out);
}

/* A block at either end of the range may be wanted only in part. */
int gguf_read(const struct tensor *tensor, const struct gguf_type *type, uint64_t first,
              size_t count, float *out, struct error *err)
{
    struct array data = array_of(tensor->volume, tensor->item, 0, DTYPE_UINT8, 0);
    size_t elements = type->block_elements;
    size_t skipped = first % elements;
    size_t size = divide_up(skipped + count, elements) * type->block_size;
    AUTO(free) uint8_t *blocks = NULL;
    NEW_RAW(blocks, size, err);
    TRY(array_read(&data, (int64_t)(first / elements * type->block_size), size, blocks, err));
    for (size_t done = 0, run; done < count; done += run) {
        const uint8_t *block = blocks + (skipped + done) / elements * type->block_size;
        size_t within = (skipped + done) % elements;
        float whole[GGUF_LARGEST_BLOCK];
        run = within ? 0 : (count - done) / elements * elements;
        if (run) {
            gguf_decode(type, block, run / elements, out + done);
            continue;
        }
        run = min_u64(count - done, elements - within);
        gguf_decode(type, block, 1, whole);
        memcpy(out + done, whole + within, run * sizeof *out);
    }
    return 0;
}
