/* Fails each allocation in turn, ours and jansson's. The work must fail, or give the same result;
 * under the sanitizers it must leak nothing either. The linker routes our calls here. */
#include "tests/unit/unit.h"

static long countdown = -1;

static bool refuse(void)
{
    return countdown >= 0 && countdown-- == 0;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names. */
#define WRAP(name, parameters, arguments)                                                          \
    void *__real_##name parameters;                                                                \
    void *__wrap_##name parameters;                                                                \
    void *__wrap_##name parameters                                                                 \
    {                                                                                              \
        return refuse() ? NULL : __real_##name arguments;                                          \
    }

WRAP(malloc, (size_t size), (size))
WRAP(calloc, (size_t count, size_t size), (count, size))
WRAP(realloc, (void *old, size_t size), (old, size))
WRAP(reallocarray, (void *old, size_t count, size_t size), (old, count, size))
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void put_examples(struct bytes *stream)
{
    struct descriptor d;
    example(&d, DTYPE_UINT8, LAYOUT_COMPOSITE);
    d.composite.rule = RULE_PARTITION;
    d.composite.member_count = 1;
    put_tensor(stream, &d, NULL);
    example(&d, DTYPE_UINT8, LAYOUT_COO);
    d.flags = HAS_SHARD | HAS_QUANTIZATION | HAS_STATISTICS;
    memcpy(d.parent_shape, d.shape, 16);
    memset(d.shard_offset, 0, 16);
    d.quantization = (struct quantization){
        SCHEME_PER_CHANNEL, 1, 1, DTYPE_FLOAT32, .scale_buffer = 2, .zero_point_buffer = NO_BUFFER};
    descriptor_add_buffer(&d, 16);
    put_tensor(stream, &d,
               (struct span[]){span_of("abc"), INDICES(2, 0, 0, 1, 3, 3),
                               span_at((float[]){1, 2, 3, 4}, 16)});
    example(&d, DTYPE_BFLOAT16, LAYOUT_TILED);
    put_tensor(stream, &d, NULL);
}

static int convert_and_read(const struct bytes *stream, uint32_t *digest, struct error *err)
{
    AUTO(volume_close) struct volume *first = NULL;
    AUTO(volume_close) struct volume *second = NULL;
    AUTO_BYTES struct bytes container = {0};
    TRY(read_stream(stream, &first, err));
    TRY(write_again(first, false, &container, err));
    TRY(read_stream(&container, &second, err));
    return exercise_volume(second, digest, err);
}

static void no_failed_allocation_changes_a_result(void **state)
{
    AUTO_BYTES struct bytes stream = {0};
    struct error err;
    uint32_t expected = 0;
    long failures = 0;
    put_examples(&stream);
    json_set_alloc_funcs(malloc, free);
    OK(convert_and_read(&stream, &expected, &err));
    for (long turn = 0; countdown < 0; turn++) {
        uint32_t digest = 0;
        countdown = turn;
        if (convert_and_read(&stream, &digest, &err) == 0)
            assert_int_equal(digest, expected);
        else
            assert_int_equal((failures++, err.code), ENOMEM);
    }
    countdown = -1;
    assert_true(failures > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_failed_allocation_changes_a_result),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
