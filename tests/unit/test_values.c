/* Addresses, bit patterns, numbers and the invariants of sparse tensors. */
#include <math.h>

#include "codec/format/address.h"
#include "codec/values/gguf_blocks.h"
#include "codec/values/kernels.h"
#include "codec/values/numbers.h"
#include "codec/values/tensor.h"
#include "codec/values/verify.h"
#include "tests/unit/unit.h"

static int64_t address(const struct descriptor *d, const uint64_t *index)
{
    struct addressing plan;
    addressing_plan(d, &plan);
    return address_of(&plan, index);
}

static void addresses_are_those_of_the_specification(void **state)
{
    static const uint64_t curve[16][2] = {{0, 0}, {1, 0}, {1, 1}, {0, 1}, {0, 2}, {0, 3},
                                          {1, 3}, {1, 2}, {2, 2}, {2, 3}, {3, 3}, {3, 2},
                                          {3, 1}, {2, 1}, {2, 0}, {3, 0}};
    struct descriptor d;
    row_major(&d, DTYPE_FLOAT32, SHAPE(3, 4));
    assert_int_equal(address(&d, U64(1, 2)), 6);
    d.layout = LAYOUT_COLUMN_MAJOR;
    assert_int_equal(address(&d, U64(1, 2)), 7);
    d.layout = LAYOUT_STRIDED;
    d.strides[0] = -4;
    d.strides[1] = 1;
    assert_int_equal(address(&d, U64(2, 3)), -5);

    descriptor_init(&d, DTYPE_FLOAT32, LAYOUT_TILED, SHAPE(6, 8));
    d.tiles[d.tile_levels++] = (struct tile_level){{2, 4}, {0}, LAYOUT_ROW_MAJOR, LAYOUT_ROW_MAJOR};
    assert_int_equal(address(&d, U64(3, 5)), 29);
    example(&d, DTYPE_FLOAT32, LAYOUT_MORTON);
    assert_int_equal(address(&d, U64(2, 3)), 14);
    example(&d, DTYPE_FLOAT32, LAYOUT_HILBERT);
    for (size_t step = 0; step < COUNT_OF(curve); step++)
        assert_int_equal(address(&d, curve[step]), step);
}

static void a_morton_hole_past_the_buffer_is_an_error(void **state)
{
    AUTO_BYTES struct bytes stream = {0};
    AUTO_BYTES struct bytes values = {0};
    struct descriptor d;
    struct error err;
    row_major(&d, DTYPE_INT8, SHAPE(2, 8));
    d.layout = LAYOUT_MORTON;
    d.morton_bits[0] = 1;
    d.morton_bits[1] = 3;
    assert_int_equal(address(&d, U64(1, 7)), 43);
    put_tensor(&stream, &d, NULL);
    REFUSED(read_values(&stream, &values, &err), "outside its buffer");
}

static void bit_patterns_survive_both_formats_and_a_view(void **state)
{
    /* A signalling NaN, a negative NaN with a payload, a subnormal, and minus zero. */
    static const uint32_t patterns[] = {0x7F800001, 0xFFC12345, 0x00000001, 0x80000000};
    static const uint32_t transposed[] = {0x7F800001, 0x00000001, 0xFFC12345, 0x80000000};
    AUTO(volume_close) struct volume *first = NULL;
    AUTO(volume_close) struct volume *second = NULL;
    AUTO_BYTES struct bytes stream = {0};
    AUTO_BYTES struct bytes container = {0};
    AUTO_BYTES struct bytes again = {0};
    AUTO_BYTES struct bytes values = {0};
    struct descriptor d;
    struct error err;
    row_major(&d, DTYPE_FLOAT32, SHAPE(2, 2));
    d.layout = LAYOUT_COLUMN_MAJOR;
    put_tensor(&stream, &d, (struct span[]){span_at(patterns, sizeof patterns)});
    OK(read_stream(&stream, &first, &err));
    OK(write_again(first, false, &container, &err));
    OK(read_stream(&container, &second, &err));
    OK(write_again(second, true, &again, &err));
    assert_true(span_equal(bytes_span(&again), bytes_span(&stream)));
    OK(read_values(&container, &values, &err));
    assert_true(span_equal(bytes_span(&values), span_at(transposed, sizeof transposed)));
}

/* A volume's source, whose reads are counted. */
struct counted {
    struct source source;
    struct source *file;
    uint64_t reads, size;
};

static int counted_read(struct source *source, void *out, size_t size, uint64_t offset,
                        struct error *err)
{
    struct counted *counted = (struct counted *)source;
    counted->reads++;
    counted->size += size;
    return source_read(counted->file, out, size, offset, err);
}

static void counted_close(struct source *source)
{
    source_close(((struct counted *)source)->file);
}

/* Reads `count` ranges of up to `longest` elements, in order or at random, and compares each
 * element with the one at its address. Gives what that has read of the source. */
static struct counted read_ranges(const struct descriptor *d, size_t count, size_t longest,
                                  bool in_order)
{
    static const struct source_ops ops = {.read = counted_read, .close = counted_close};
    struct counted counted = {0};
    AUTO(volume_close) struct volume *volume = NULL;
    AUTO(values_free) struct values *values = NULL;
    AUTO(regions_free) struct regions *regions = NULL;
    AUTO_BYTES struct bytes data = {0};
    AUTO_BYTES struct bytes stream = {0};
    size_t width = dtype_width(descriptor_type(d));
    uint64_t random = 1;
    struct addressing plan;
    struct error err;
    while (data.size < d->buffers[0].size)
        bytes_number(&data, next_random(&random), 8);
    put_tensor(&stream, d, (struct span[]){span_at(data.data, d->buffers[0].size)});
    OK(read_stream(&stream, &volume, &err));
    source_init(&counted.source, &ops, volume->source->size);
    counted.file = volume->source;
    volume->source = &counted.source;
    OK(values_new(volume, &values, &err));
    OK(regions_new(&regions, &err));
    OK(values_add_regions(values, 0, descriptor_type(d), regions, &err));

    addressing_plan(d, &plan);
    for (size_t i = 0; i < count; i++) {
        AUTO_BYTES struct bytes got = {0};
        uint64_t first = in_order ? i * longest : next_random(&random) % descriptor_elements(d);
        size_t length = min_u64(longest, descriptor_elements(d) - first);
        OK(source_append(&regions->source, length * width, first * width, &got, &err));
        for (size_t k = 0; k < length; k++) {
            uint64_t index[MAX_RANK];
            unravel(first + k, d->shape, d->rank, index);
            const uint8_t *wanted =
                data.data + d->byte_offset + address_of(&plan, index) * (int64_t)width;
            if (!span_equal(span_at(got.data + k * width, width), span_at(wanted, width)))
                fail_msg("element %" PRIu64 " is wrong", first + k);
        }
    }
    return counted;
}

static void any_range_of_a_transposed_tensor_is_right(void **state)
{
    static const struct {
        uint8_t type;
        uint64_t shape[3];
        int64_t strides[3];
    } cases[] = {
        {DTYPE_UINT8, {1, 40000, 3}, {0, 1, 40000}},     /* More rows than are turned at once. */
        {DTYPE_FLOAT16, {3, 9, 4001}, {36009, 1, 9}},    /* Short columns, in several matrices. */
        {DTYPE_FLOAT32, {1500, 5, 13}, {1, 1500, 7500}}, /* Column-major. */
        {DTYPE_FLOAT64, {2, 1201, 37}, {0, 1, -1300}},   /* Repeated, backwards and with gaps. */
        {0x51, {1, 300, 130}, {0, 1, 2}},                /* complex128, and columns that overlap. */
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        size_t width = dtype_width(dtype_by_tag(cases[i].type));
        int128 reach[2] = {0, 0};
        struct descriptor d;
        descriptor_init(&d, cases[i].type, LAYOUT_STRIDED, 3, cases[i].shape);
        memcpy(d.strides, cases[i].strides, sizeof cases[i].strides);
        strides_reach(d.strides, d.shape, d.rank, reach);
        d.byte_offset = (uint64_t)-reach[0] * width;
        descriptor_add_buffer(&d, (uint64_t)(reach[1] - reach[0] + 1) * width);
        assert_true(is_transposed(&d));
        read_ranges(&d, 1, descriptor_elements(&d), true);
        read_ranges(&d, 3, 60001, false);
        read_ranges(&d, 20, 101, false);
    }
}

static void only_a_reader_in_order_is_given_bands(void **state)
{
    struct descriptor d;
    row_major(&d, DTYPE_UINT8, SHAPE(2048, 256));
    d.layout = LAYOUT_COLUMN_MAJOR;
    struct counted whole = read_ranges(&d, 128, 4096, true);
    assert_int_equal(whole.size, 2048 * 256);
    assert_in_range(whole.reads, 1, 256);
    assert_int_equal(read_ranges(&d, 10, 100, false).size, 10 * 100);
    assert_int_equal(read_ranges(&d, 1, 3, true).size, 3);
}

static int verify(uint8_t layout, bool is_sorted, const struct span *buffers, struct error *err)
{
    AUTO(volume_close) struct volume *volume = NULL;
    AUTO_BYTES struct bytes stream = {0};
    AUTO_BYTES struct bytes values = {0};
    struct descriptor d;
    example(&d, DTYPE_UINT8, layout);
    d.is_sorted = is_sorted;
    put_tensor(&stream, &d, buffers);
    TRY(read_stream(&stream, &volume, err));
    int viewed = read_values(&stream, &values, err);
    assert_int_equal(volume_verify(volume, &(struct verification){0}, err), viewed);
    return viewed;
}

#define BUFFERS(...) ((struct span[]){span_of("abc"), __VA_ARGS__})

static void coo_invariants(void **state)
{
    struct error err;
    OK(verify(LAYOUT_COO, true, BUFFERS(INDICES(0, 1, 2, 0, 3, 3)), &err));
    OK(verify(LAYOUT_COO, false, BUFFERS(INDICES(2, 0, 0, 1, 3, 3)), &err));
    REFUSED(verify(LAYOUT_COO, true, BUFFERS(INDICES(2, 0, 0, 1, 3, 3)), &err), "out of order");
    REFUSED(verify(LAYOUT_COO, false, BUFFERS(INDICES(0, 1, 2, 0, 3, 4)), &err), "outside axis 1");
    REFUSED(verify(LAYOUT_COO, true, BUFFERS(INDICES(0, 1, 0, 1, 3, 3)), &err), "repeats");
    REFUSED(verify(LAYOUT_COO, false, BUFFERS(INDICES(0, 1, 2, 0, 0, 1)), &err), "repeats");
}

static void csr_and_csc_invariants(void **state)
{
    struct error err;
    for (int by_column = 0; by_column <= 1; by_column++) {
        uint8_t layout = by_column ? LAYOUT_CSC : LAYOUT_CSR;
        struct span indices = INDICES(0, 3, 2);
        struct span pointers = INDICES(0, 2, 2, 3, 3);
        OK(verify(layout, false, BUFFERS(indices, pointers), &err));
        REFUSED(verify(layout, false, BUFFERS(indices, INDICES(1, 2, 2, 3, 3)), &err),
                "start at 0");
        REFUSED(verify(layout, false, BUFFERS(indices, INDICES(0, 2, 1, 3, 3)), &err), "decreases");
        REFUSED(verify(layout, false, BUFFERS(indices, INDICES(0, 2, 2, 2, 2)), &err),
                "not at nnz");
        REFUSED(verify(layout, false, BUFFERS(INDICES(0, 4, 2), pointers), &err), "outside axis");
        REFUSED(verify(layout, false, BUFFERS(INDICES(3, 0, 2), pointers), &err),
                "strictly increase");
        REFUSED(verify(layout, false, BUFFERS(INDICES(3, 3, 2), pointers), &err),
                "strictly increase");
    }
}

static int verify_csf(unsigned buffer, struct span content, struct error *err)
{
    struct span *buffers = BUFFERS(INDICES(0, 2), INDICES(0, 1), INDICES(0, 1, 2), INDICES(2, 1),
                                   INDICES(0, 1, 3), INDICES(3, 0, 2));
    buffers[buffer] = content;
    return verify(LAYOUT_CSF, false, buffers, err);
}

static void csf_invariants(void **state)
{
    struct error err;
    OK(verify_csf(0, span_of("xyz"), &err));
    REFUSED(verify_csf(1, INDICES(1, 2), &err), "pos0 does not start at 0");
    REFUSED(verify_csf(1, INDICES(0, 3), &err), "past the end of crd0");
    REFUSED(verify_csf(2, INDICES(1, 1), &err), "crd0 does not strictly increase");
    REFUSED(verify_csf(4, INDICES(2, 4), &err), "outside axis 1");
    REFUSED(verify_csf(5, INDICES(0, 1, 0), &err), "pos2 decreases");
    REFUSED(verify_csf(5, INDICES(0, 1, 2), &err), "2 leaves");
    REFUSED(verify_csf(6, INDICES(3, 2, 0), &err), "crd2 does not strictly increase");
}

static void paged_invariants(void **state)
{
    struct error err; /* Each number here holds two 32-bit ones. */
    OK(verify(LAYOUT_BLOCK_PAGED, false, BUFFERS(INDICES(2), INDICES(2ULL << 32)), &err));
    REFUSED(verify(LAYOUT_BLOCK_PAGED, false, BUFFERS(INDICES(3), INDICES(2ULL << 32)), &err),
            "outside the pool");
    REFUSED(verify(LAYOUT_BLOCK_PAGED, false, BUFFERS(INDICES(2), INDICES(3ULL << 32)), &err),
            "past the end");
    REFUSED(verify(LAYOUT_BLOCK_PAGED, false, BUFFERS(INDICES(2), INDICES(1ULL << 32)), &err),
            "cannot hold");
}

static void small_floats_come_from_their_bit_fields(void **state)
{
    static const double float4[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    for (uint64_t code = 0; code < 8; code++)
        assert_true(float_decode(dtype_by_name(span_of("float4_e2m1")), code + 8) == -float4[code]);
    assert_true(float_decode(dtype_by_name(span_of("float6_e2m3")), 31) == 7.5);
    assert_true(float_decode(dtype_by_name(span_of("float8_e4m3")), 0x7E) == 448);
    assert_true(float_decode(dtype_by_tag(DTYPE_E8M0), 0) == 0x1p-127);

    for (const struct dtype *type = dtype_at(0); type;
         type = dtype_at((size_t)(type - dtype_at(0)) + 1))
        for (uint16_t code = 0;
             type->kind == KIND_FLOAT && type->bits <= 16 && code < (1U << type->bits) - 1;
             code++) {
            double value = float_decode(type, code);
            float wide;
            widen_to_float32(type, &code, 1, &wide);
            assert_true(isnan(value) ? isnan(wide)
                                     : (double)wide == value && float_encode(type, value) == code);
        }
}

static void rounding_is_to_even(void **state)
{
    const struct dtype *half = dtype_by_tag(DTYPE_FLOAT16);
    int8_t integers[4];
    assert_int_equal(float_encode(half, 1 + 0x1p-11), 0x3C00);
    assert_int_equal(float_encode(half, 1 + 0x3p-11), 0x3C02);
    assert_int_equal(float_encode(half, 0x1p-25), 0);
    assert_int_equal(float_encode(half, 65520), 0x7C00);
    convert_from_float32(dtype_by_tag(DTYPE_INT4), (float[]){2.5F, -3.5F, 100, -100}, 4, integers);
    assert_memory_equal(integers, ((int8_t[]){2, -4, 7, -8}), 4);
}

/* Each code, the tie above it, and their neighbours. */
static void casts_of_many_round_as_those_of_one(void **state)
{
    for (size_t i = 0; dtype_at(i); i++) {
        const struct dtype *type = dtype_at(i);
        for (uint32_t code = 0; type->mantissa_bits && type->bits <= 16 && code < 1U << type->bits;
             code += type->bits == 16 ? 31 : 1) {
            float value = (float)float_decode(type, code);
            float tie = value + (value - (float)float_decode(type, code - (code > 0))) / 2;
            float in[9] = {
                value,   tie,  nextafterf(tie, 0), nextafterf(tie, 2 * tie), 1e-45F, -INFINITY, NAN,
                -1e-45F, 3e38F};
            uint16_t out[COUNT_OF(in)];
            convert_from_float32(type, in, COUNT_OF(in), out);
            for (size_t k = 0; k < COUNT_OF(in); k++)
                assert_int_equal(load_le((uint8_t *)out + k * dtype_width(type), dtype_width(type)),
                                 float_encode(type, (double)in[k]));
        }
    }
}

static void vector_kernels_match_the_portable_ones(void **state)
{
    const struct kernels *sets[] = {&portable_kernels, kernels_best()};
    const struct narrowing to_float16 = {13, 113 << 23, 0.5F, 0x7C00, 0x7E00, 0x8000, 0x8000};
    uint64_t random = 0;
    for (size_t count = 0; count <= 100; count++) {
        uint16_t input[100];
        float levels[16];
        struct {
            uint8_t codes[200];
            float affine[100], looked_up[100], widened[100], halves[100];
            uint16_t narrowed[100];
        } out[2] = {0};
        for (size_t i = 0; i < COUNT_OF(input); i++)
            levels[i % 16] = (float)(input[i] = (uint16_t)next_random(&random)) / 7;
        for (size_t k = 0; k < 2; k++) {
            sets[k]->unpack_nibbles((uint8_t *)input, count, count % 2, out[k].codes);
            sets[k]->affine((uint8_t *)input, count, count % 2, -3, 1e-41F, out[k].affine);
            sets[k]->lookup((uint8_t *)input, count, levels, 0.3F, out[k].looked_up);
            sets[k]->widen_bfloat16(input, count, out[k].widened);
            sets[k]->widen_float16(input, count, out[k].halves);
            sets[k]->narrow(out[k].widened, count, to_float16, out[k].narrowed);
        }
        assert_memory_equal(&out[0], &out[1], sizeof out[0]);
    }
}

static void gguf_blocks_decode_alike_on_any_processor(void **state)
{
    uint64_t random = 0;
    uint8_t blocks[8 * GGUF_LARGEST_BLOCK];
    for (size_t i = 0; i < sizeof blocks; i++) /* No scale is NaN, whose sign may differ. */
        blocks[i] = (uint8_t)(next_random(&random) & (i % 2 ? 0xFB : 0xFF));
    for (uint32_t id = 0; id <= GGUF_MXFP4; id++) {
        struct gguf_type type = gguf_type_by_id(id);
        float out[2][8 * GGUF_LARGEST_BLOCK] = {{0}, {1}};
        if (type.plain || !type.has_values)
            continue;
        gguf_decode(&type, blocks, 8, out[0]);
        gguf_decode_portable(&type, blocks, 8, out[1]);
        assert_memory_equal(out[0], out[1], sizeof out[0]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(addresses_are_those_of_the_specification),
        cmocka_unit_test(a_morton_hole_past_the_buffer_is_an_error),
        cmocka_unit_test(bit_patterns_survive_both_formats_and_a_view),
        cmocka_unit_test(any_range_of_a_transposed_tensor_is_right),
        cmocka_unit_test(only_a_reader_in_order_is_given_bands),
        cmocka_unit_test(coo_invariants),
        cmocka_unit_test(csr_and_csc_invariants),
        cmocka_unit_test(csf_invariants),
        cmocka_unit_test(paged_invariants),
        cmocka_unit_test(small_floats_come_from_their_bit_fields),
        cmocka_unit_test(rounding_is_to_even),
        cmocka_unit_test(casts_of_many_round_as_those_of_one),
        cmocka_unit_test(vector_kernels_match_the_portable_ones),
        cmocka_unit_test(gguf_blocks_decode_alike_on_any_processor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
