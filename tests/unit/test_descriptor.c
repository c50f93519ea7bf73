/* Descriptors: what is read, what is refused, and what comes back. */
#include <math.h>

#include "tests/unit/unit.h"

static const uint8_t worked_example[] = {
    'H', 'R', 'R', 'Y', 1, 0, 61, 0, 0, 0, 0, 0,  0, 0, 3, 1, 2, 0, 0, 0, 3,
    0,   0,   0,   0,   0, 0, 0,  4, 0, 0, 0, 0,  0, 0, 0, 0, 0, 0, 0, 0, 0,
    0,   0,   1,   192, 0, 0, 0,  0, 0, 0, 0, 64, 0, 0, 0, 0, 0, 0, 0,
};

static void assert_round_trip(const struct descriptor *d)
{
    AUTO_BYTES struct bytes wire = {0};
    AUTO_BYTES struct bytes again = {0};
    struct descriptor read;
    struct error err;
    OK(descriptor_encode(d, &wire, &err));
    OK(read_descriptor(bytes_span(&wire), &read, &err));
    assert_true(read.type == d->type && read.layout == d->layout && read.rank == d->rank &&
                read.flags == d->flags && read.byte_offset == d->byte_offset &&
                read.nnz == d->nnz && read.buffer_count == d->buffer_count);
    assert_int_equal(memcmp(read.shape, d->shape, d->rank * sizeof *d->shape), 0);
    for (unsigned i = 0; i < d->buffer_count; i++)
        assert_int_equal(read.buffers[i].size, d->buffers[i].size);
    OK(descriptor_encode(&read, &again, &err));
    assert_true(span_equal(bytes_span(&wire), bytes_span(&again)));
}

static void the_worked_example_is_read_and_written(void **state)
{
    AUTO_BYTES struct bytes wire = {0};
    struct descriptor d;
    struct error err;
    OK(read_descriptor(span_at(worked_example, sizeof worked_example), &d, &err));
    assert_true(d.major == 1 && d.minor == 0 && !d.flags && d.type == DTYPE_FLOAT32 &&
                d.layout == LAYOUT_ROW_MAJOR && d.rank == 2 && d.shape[0] == 3 && d.shape[1] == 4);
    assert_true(d.buffer_count == 1 && d.buffers[0].size == 192 && d.buffers[0].alignment == 64);

    descriptor_init(&d, DTYPE_FLOAT32, LAYOUT_ROW_MAJOR, SHAPE(3, 4));
    descriptor_add_buffer(&d, 192);
    OK(descriptor_encode(&d, &wire, &err));
    assert_true(span_equal(bytes_span(&wire), span_at(worked_example, sizeof worked_example)));
}

static void every_type_in_every_layout_round_trips(void **state)
{
    unsigned count = 0;
    for (size_t t = 0; dtype_at(t); t++)
        for (size_t l = 0; !tag_is_private(layout_at(l)->tag); l++, count++) {
            struct descriptor d;
            example(&d, dtype_at(t)->tag, layout_at(l)->tag);
            assert_round_trip(&d);
        }
    assert_int_equal(count, 26 * 12);
}

static void a_buffer_one_byte_short_is_refused(void **state)
{
    struct descriptor d;
    struct error err;
    for (size_t t = 0; dtype_at(t); t++)
        for (size_t l = 0; layout_at(l)->tag != LAYOUT_COMPOSITE; l++) {
            example(&d, dtype_at(t)->tag, layout_at(l)->tag);
            d.buffers[0].size--;
            REFUSED(descriptor_validate(&d, &err), "needs");
        }
}

static void buffer_sizes_are_those_of_the_specification(void **state)
{
    static const struct {
        const char *name;
        uint64_t size;
    } of_13[] = {
        {"float16", 26},   {"bfloat16", 26},   {"float32", 52}, {"float64", 104},
        {"int8", 13},      {"uint8", 13},      {"int16", 26},   {"uint16", 26},
        {"int32", 52},     {"uint32", 52},     {"int64", 104},  {"uint64", 104},
        {"bool", 2},       {"int4", 7},        {"uint2", 4},    {"float6_e2m3", 12},
        {"float128", 208}, {"complex64", 104},
    };
    for (size_t i = 0; i < COUNT_OF(of_13); i++)
        assert_int_equal(written_size(dtype_by_name(span_of(of_13[i].name))->bits, 13),
                         of_13[i].size);
    assert_int_equal(packed_size(6, 13), 10);
    assert_int_equal(packed_size(64, (uint64_t)1 << 61), UINT64_MAX);
}

static void each_broken_field_is_refused(void **state)
{
    static const struct {
        size_t at;
        uint8_t value;
        const char *words;
    } cases[] = {
        {0, 'X', "must start with HRRY"},
        {4, 2, "version 2"},
        {4, 0, "version 0"},
        {6, 19, "minimum of 20"},
        {6, 60, "framed as 61"},
        {9, 1, "limit of 1 MiB"},
        {10, 32, "reserved flag"},
        {13, 128, "reserved flag"},
        {10, 2, "run past"},
        {14, 0, "unknown type"},
        {14, 0x7F, "unknown type"},
        {14, 0xF0, "extension type section"},
        {15, 0x0C, "unknown layout"},
        {15, 0xFF, "unknown layout"},
        {16, 65, "rank 65"},
        {36, 193, "byte_offset 193"},
        {36, 145, "needs 193"},
        {27, 0x40, "overflows"},
        {53, 32, "below 64"},
        {53, 96, "power of two"},
        {57, 0xFF, "device tag"},
        {57, 9, "device tag"},
        {58, 1, "producer_synced"},
        {59, 3, "memory class"},
        {60, 1, "reserved byte"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint8_t wire[sizeof worked_example];
        struct descriptor d;
        struct error err;
        memcpy(wire, worked_example, sizeof wire);
        wire[cases[i].at] = cases[i].value;
        REFUSED(read_descriptor(span_at(wire, sizeof wire), &d, &err), cases[i].words);
    }
}

/* Breaks a valid example with one statement. */
#define BROKEN(layout, statement, words)                                                           \
    do {                                                                                           \
        example(&d, DTYPE_INT8, layout);                                                           \
        statement;                                                                                 \
        REFUSED(descriptor_validate(&d, &err), words);                                             \
    } while (0)

static void each_broken_layout_is_refused(void **state)
{
    struct descriptor d;
    struct error err;
    BROKEN(LAYOUT_STRIDED, d.strides[0] = -1, "before the start");
    BROKEN(LAYOUT_STRIDED, d.strides[0] = INT64_MIN, "before the start");
    BROKEN(LAYOUT_STRIDED, d.strides[1] = INT64_MAX, "overflows");
    BROKEN(LAYOUT_STRIDED, d.rank = 0, "rank 0");
    BROKEN(LAYOUT_TILED, d.tiles[0].shape[1] = 0, "tile size is 0");
    BROKEN(LAYOUT_TILED, d.tiles[0].outer = LAYOUT_TILED, "outer_layout");
    BROKEN(LAYOUT_MORTON, d.morton_bits[0] = 1, "cannot count");
    BROKEN(LAYOUT_HILBERT, d.shape[1] = 3, "hilbert_order");
    BROKEN(LAYOUT_ROW_MAJOR, descriptor_add_buffer(&d, 1), "needs 1 buffers");
    BROKEN(LAYOUT_CSR, d.buffer_count = 2, "needs 3 buffers");
    BROKEN(LAYOUT_CSC, d.buffers[2].size = 32, "col_ptr");
    BROKEN(LAYOUT_COO, d.byte_offset = 1, "byte_offset must be 0");
    BROKEN(LAYOUT_CSF, d.mode_order[2] = 1, "permutation");
    BROKEN(LAYOUT_CSF, d.mode_order[2] = 3, "permutation");
    BROKEN(LAYOUT_BLOCK_PAGED, d.paged.axis = 1, "paged_axis");
    BROKEN(LAYOUT_COMPOSITE, d.composite.combine = COMBINE_ADD, "only an overlay");
    BROKEN(LAYOUT_COMPOSITE, d.composite.member_count = UINT32_MAX, "open member_count");
}

static void with_sections(struct descriptor *d)
{
    row_major(d, DTYPE_INT4, SHAPE(2, 8));
    descriptor_add_buffer(d, 8);
    descriptor_add_buffer(d, 16);
    d->flags = HAS_QUANTIZATION | HAS_SHARD | HAS_STATISTICS | HAS_MEMBER_ROLE;
    d->quantization = (struct quantization){
        SCHEME_PER_BLOCK,      1, 0, DTYPE_FLOAT16, .axis = 1, .block_size = 4, .scale_buffer = 1,
        .zero_point_buffer = 2};
    memcpy(d->parent_shape, U64(4, 8), 16);
    memcpy(d->shard_offset, U64(2, 0), 16);
    d->statistics = (struct statistics){.computed = 5, .nnz = 7, .min = -HUGE_VAL};
}

#define BROKEN_SECTION(statement, words)                                                           \
    do {                                                                                           \
        with_sections(&d);                                                                         \
        statement;                                                                                 \
        REFUSED(descriptor_validate(&d, &err), words);                                             \
    } while (0)

static void sections_round_trip_and_are_checked(void **state)
{
    struct descriptor d;
    struct error err;
    with_sections(&d);
    assert_round_trip(&d);
    BROKEN_SECTION(d.shard_offset[0] = 3, "past its parent_shape");
    BROKEN_SECTION(d.shard_offset[0] = UINT64_MAX, "past its parent_shape");
    BROKEN_SECTION(d.statistics.computed = 64, "reserved bit");
    BROKEN_SECTION(d.member_role = 2, "role");
    BROKEN_SECTION(d.quantization.scheme = 6, "unknown quantization");
    BROKEN_SECTION(d.quantization.version = 2, "version 2");
    BROKEN_SECTION(d.quantization.axis = 2, "axis");
    BROKEN_SECTION(d.quantization.block_size = 3, "power of two");
    BROKEN_SECTION(d.quantization.scale_buffer = 0, "parameter buffer");
    BROKEN_SECTION(d.quantization.zero_point_buffer = 3, "parameter buffer");
    BROKEN_SECTION(d.quantization.scale_type = DTYPE_INT8, "scale type");
    BROKEN_SECTION(d.quantization.scheme = SCHEME_NF4, "stored as int4");
    BROKEN_SECTION(d.quantization.scheme = SCHEME_PER_TENSOR, "finite and not zero");
    BROKEN_SECTION(d.buffers[1].size = 7, "scales");
    BROKEN_SECTION(d.buffers[2].device = 1, "device");
}

static void only_a_newer_minor_version_may_have_trailing_bytes(void **state)
{
    struct descriptor d;
    struct error err;
    example(&d, DTYPE_INT8, LAYOUT_ROW_MAJOR);
    d.trailing = span_of("future");
    REFUSED(descriptor_validate(&d, &err), "past its last field");
    d.minor = 1;
    assert_round_trip(&d);
}

static void extension_types_and_layouts_round_trip(void **state)
{
    struct descriptor d;
    struct error err;
    descriptor_init(&d, 0xF3, LAYOUT_ROW_MAJOR, SHAPE(5));
    descriptor_add_buffer(&d, 15);
    d.flags = HAS_EXTENSION_TYPE;
    d.extension_type = (struct extension_type){.bit_width = 24, .packing_factor = 1};
    assert_round_trip(&d);
    d.layout = 0xF1;
    d.extension.data = span_of("opaque");
    assert_round_trip(&d);
    d.extension_type.bit_width = 3;
    REFUSED(descriptor_validate(&d, &err), "3 bits");
}

static void empty_tensors_round_trip(void **state)
{
    struct descriptor d;
    row_major(&d, DTYPE_FLOAT32, SHAPE(0));
    assert_round_trip(&d);
    row_major(&d, DTYPE_FLOAT32, SHAPE(3, 0, 5));
    assert_round_trip(&d);
    descriptor_init(&d, DTYPE_FLOAT32, LAYOUT_CSR, SHAPE(4, 5));
    descriptor_add_buffer(&d, 0);
    descriptor_add_buffer(&d, 0);
    descriptor_add_buffer(&d, 40);
    assert_round_trip(&d);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_worked_example_is_read_and_written),
        cmocka_unit_test(every_type_in_every_layout_round_trips),
        cmocka_unit_test(a_buffer_one_byte_short_is_refused),
        cmocka_unit_test(buffer_sizes_are_those_of_the_specification),
        cmocka_unit_test(each_broken_field_is_refused),
        cmocka_unit_test(each_broken_layout_is_refused),
        cmocka_unit_test(sections_round_trip_and_are_checked),
        cmocka_unit_test(only_a_newer_minor_version_may_have_trailing_bytes),
        cmocka_unit_test(extension_types_and_layouts_round_trip),
        cmocka_unit_test(empty_tensors_round_trip),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
