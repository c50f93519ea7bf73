#include "codec/values/kernels.h"

static void unpack_nibbles(const uint8_t *in, size_t size, bool is_signed, uint8_t *out)
{
    unsigned sign = is_signed ? 8 : 0;
    for (size_t i = 0; i < size; i++) {
        out[2 * i] = (uint8_t)(((in[i] & 15U) ^ sign) - sign);
        out[2 * i + 1] = (uint8_t)(((in[i] / 16U) ^ sign) - sign);
    }
}

static void affine(const uint8_t *codes, size_t count, bool is_signed, int32_t zero, float scale,
                   float *out)
{
    int32_t sign = is_signed ? 128 : 0;
    for (size_t i = 0; i < count; i++)
        out[i] = scale * (float)((codes[i] ^ sign) - sign - zero);
}

static void lookup(const uint8_t *codes, size_t count, const float levels[16], float scale,
                   float *out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = scale * levels[codes[i] & 15];
}

static void widen_bfloat16(const uint16_t *in, size_t count, float *out)
{
    for (size_t i = 0; i < count; i++)
        store_le(&out[i], (uint32_t)in[i] << 16, 4);
}

/* Shifted into place, the bits are the value times 2^-112, subnormals included. */
static void widen_float16(const uint16_t *in, size_t count, float *out)
{
#pragma omp simd
    for (size_t i = 0; i < count; i++) {
        uint32_t code = in[i];
        uint32_t special = (code & 0x7C00) == 0x7C00 ? FLOAT_INFINITY_BITS : 0;
        out[i] = float_of_bits((code & 0x8000) << 16 | (code & 0x7FFF) << 13 | special) * 0x1p112F;
    }
}

static inline int32_t select_bits(bool first, int32_t a, int32_t b)
{
    return (a & -(int32_t)first) | (b & ~-(int32_t)first);
}

/* A normal result is rounded in the integer, and a subnormal one by a float addition. */
static void narrow(const float *in, size_t count, struct narrowing how, uint16_t *out)
{
    uint32_t bias = (1U << (how.shift - 1)) - 1 + (1U << 23) - (uint32_t)how.smallest_normal;
#pragma omp simd
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = bits_of_float(in[i]);
        uint32_t size = bits & FLOAT_MAGNITUDE_BITS;
        int32_t normal = (int32_t)((size + bias + (size >> how.shift & 1)) >> how.shift);
        int32_t subnormal = (int32_t)(bits_of_float(float_of_bits(size) + how.subnormal_anchor) -
                                      bits_of_float(how.subnormal_anchor));
        int32_t code = select_bits((int32_t)size < how.smallest_normal, subnormal, normal);
        code = code < how.overflow ? code : how.overflow;
        code = select_bits((int32_t)size > FLOAT_INFINITY_BITS, how.nan, code);
        int32_t sign = select_bits(code == 0, how.sign_of_zero, how.sign);
        out[i] = (uint16_t)(code | select_bits((int32_t)bits < 0, sign, 0));
    }
}

const struct kernels portable_kernels = {"portable",     unpack_nibbles, affine, lookup,
                                         widen_bfloat16, widen_float16,  narrow};

#ifdef __x86_64__
#include <immintrin.h>

WIDE static void unpack_nibbles_avx2(const uint8_t *in, size_t size, bool is_signed, uint8_t *out)
{
    __m256i sign = _mm256_set1_epi8(is_signed ? 8 : 0);
    size_t i = 0;
    for (; i + 16 <= size; i += 16) {
        __m256i wide = _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)(in + i)));
        __m256i nibbles = _mm256_and_si256(_mm256_or_si256(wide, _mm256_slli_epi16(wide, 4)),
                                           _mm256_set1_epi8(15));
        _mm256_storeu_si256((void *)(out + 2 * i),
                            _mm256_sub_epi8(_mm256_xor_si256(nibbles, sign), sign));
    }
    unpack_nibbles(in + i, size - i, is_signed, out + 2 * i);
}

WIDE static void affine_avx2(const uint8_t *codes, size_t count, bool is_signed, int32_t zero,
                             float scale, float *out)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m128i narrow = _mm_loadl_epi64((const void *)(codes + i));
        __m256i wide = is_signed ? _mm256_cvtepi8_epi32(narrow) : _mm256_cvtepu8_epi32(narrow);
        __m256 values = _mm256_cvtepi32_ps(_mm256_sub_epi32(wide, _mm256_set1_epi32(zero)));
        _mm256_storeu_ps(out + i, _mm256_mul_ps(_mm256_set1_ps(scale), values));
    }
    if (i < count)
        affine(codes + i, count - i, is_signed, zero, scale, out + i);
}

WIDE static void lookup_avx2(const uint8_t *codes, size_t count, const float levels[16],
                             float scale, float *out)
{
    __m256 low = _mm256_mul_ps(_mm256_set1_ps(scale), _mm256_loadu_ps(levels));
    __m256 high = _mm256_mul_ps(_mm256_set1_ps(scale), _mm256_loadu_ps(levels + 8));
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m256i wide = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)(codes + i)));
        __m256 is_high = _mm256_castsi256_ps(_mm256_slli_epi32(wide, 28));
        _mm256_storeu_ps(out + i, _mm256_blendv_ps(_mm256_permutevar8x32_ps(low, wide),
                                                   _mm256_permutevar8x32_ps(high, wide), is_high));
    }
    if (i < count)
        lookup(codes + i, count - i, levels, scale, out + i);
}

WIDE static void widen_bfloat16_avx2(const uint16_t *in, size_t count, float *out)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m256i wide = _mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)(in + i)));
        _mm256_storeu_si256((void *)(out + i), _mm256_slli_epi32(wide, 16));
    }
    widen_bfloat16(in + i, count - i, out + i);
}

WIDE static void widen_float16_avx2(const uint16_t *in, size_t count, float *out)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(in + i))));
    widen_float16(in + i, count - i, out + i);
}

WIDE static void narrow_avx2(const float *in, size_t count, struct narrowing how, uint16_t *out)
{
    narrow(in, count, how, out);
}

static const struct kernels avx2_kernels = {"avx2",      unpack_nibbles_avx2, affine_avx2,
                                            lookup_avx2, widen_bfloat16_avx2, widen_float16_avx2,
                                            narrow_avx2};
#endif

const struct kernels *kernels_best(void)
{
#ifdef __x86_64__
    if (runs_wide())
        return &avx2_kernels;
#endif
    return &portable_kernels;
}
