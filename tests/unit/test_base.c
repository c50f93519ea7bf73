/* The building blocks whose mistakes would be hard to see from outside. */
#include "codec/base/parallel.h"
#include "codec/base/sort.h"
#include "codec/source/prefetch.h"
#include "tests/unit/unit.h"

static void crc32c_has_its_check_value(void **state)
{
    assert_int_equal(crc32c(0, span_of("123456789")), 0xE3069283);
    assert_int_equal(crc32c_portable(crc32c_portable(0, span_of("1234")), span_of("56789")),
                     0xE3069283);
}

static void pairs_sort_whatever_their_keys(void **state)
{
    uint64_t random = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        struct pair pairs[5000];
        uint64_t sum = 0;
        for (size_t i = 0; i < COUNT_OF(pairs); i++) {
            uint64_t key = next_random(&random) >> shift;
            pairs[i] = (struct pair){key, ~key};
            sum += key;
        }
        sort_pairs(pairs, COUNT_OF(pairs));
        for (size_t i = 0; i < COUNT_OF(pairs); sum -= pairs[i++].key)
            assert_true(pairs[i].value == ~pairs[i].key &&
                        (!i || pairs[i - 1].key <= pairs[i].key));
        assert_int_equal(sum, 0);
    }
}

static void only_well_formed_utf8_is_text(void **state)
{
    static const char *const bad[] = {
        "\x80", "\xC0\xAF", "\xE0\x80\xAF", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE9", "\xE2\x82"};
    char out[40];
    assert_true(utf8_valid(span_of("größe 重み \xF0\x9F\x99\x82")));
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(utf8_valid(span_of(bad[i])));
    text_printable(out, sizeof out, span_of("\033[1m\n\xC2\x9B\xFFé"));
    assert_string_equal(out, "\\x1B[1m\\x0A\\xC2\\x9B\\xFFé");
}

static void numbers_do_not_overflow(void **state)
{
    uint64_t value;
    assert_true(parse_number(span_of("18446744073709551615"), 10, &value) && value == UINT64_MAX);
    assert_false(parse_number(span_of("18446744073709551616"), 10, &value));
    assert_true(parse_size(span_of("20GiB"), &value) && value == 20 * GIB);
    assert_false(parse_size(span_of("99999999T"), &value) || parse_size(span_of("-1"), &value) ||
                 parse_size(span_of("G"), &value));
    assert_int_equal(size_product(U64(UINT64_MAX, 2, 0), 3), 0);
}

static void json_is_laid_out_for_reading(void **state)
{
    AUTO(json_decref) json_t *json = json_pack("{s[ii] s[] s[s]}", "a,\"{", 1, 2, "b", "c", "]\\");
    AUTO_BYTES struct bytes text = {0};
    struct error err;
    OK(json_write(json, true, &text, &err));
    assert_true(
        span_is(bytes_span(&text),
                "{\n  \"a,\\\"{\": [1, 2],\n  \"b\": [],\n  \"c\": [\n    \"]\\\\\"\n  ]\n}\n"));
}

/* Eight readers take turns, and each one's requests arrive swapped in pairs. */
static void mixed_and_reordered_readers_are_all_followed(void **state)
{
    struct readers readers = {.window = 64 * MIB};
    uint64_t ahead = 0;
    for (uint64_t step = 0; step < 200; step++)
        for (uint64_t reader = 0; reader < 8; reader++) {
            bool sequential =
                readers_note(&readers, state, 128 * KIB, reader * GIB + (step ^ 1) * 128 * KIB);
            assert_true(sequential || step * 128 * KIB <= 2 * MIB);
        }
    for (size_t i = 0; i < MAX_READERS; i++)
        ahead += readers.all[i].window;
    assert_int_equal(ahead, readers.window); /* One budget, shared. */
}

static void random_reads_fetch_nothing_ahead(void **state)
{
    struct readers readers = {.window = 64 * MIB};
    uint64_t random = 0;
    for (int i = 0; i < 1000; i++)
        assert_null(readers_note(&readers, state, 128 * KIB, next_random(&random) % (100 * GIB)));
}

static struct extent locate_mebibyte(struct source *source, uint64_t offset)
{
    return block_of_size(MIB, source->size, offset);
}

static int load_anything(struct source *source, struct run *run, struct error *err)
{
    (void)source;
    TRY(block_allocate(run_next(run), err));
    run_advance(run);
    return 0;
}

static bool is_lent_a_block(struct block_source *source, uint64_t size, uint64_t offset)
{
    AUTO_LOAN struct loan loan = {0};
    struct error err;
    OK(source_lend(&source->source, size, offset, &loan, &err));
    return loan.size;
}

static void a_jump_loads_its_block_only_amid_sequential_reads(void **state)
{
    static struct block_memory memory = BLOCK_MEMORY(memory, 8 * MIB, true, MIB);
    static struct prefetch prefetch = PREFETCH(0, 4 * MIB);
    static const struct block_kind kind = {
        {.lend = block_source_lend, .reclaim = block_source_reclaim},
        {locate_mebibyte, load_anything},
        &memory,
        &prefetch};
    struct block_source source = {.sequential_only = true};
    block_source_init(&source, &kind, 1024 * GIB);
    assert_false(is_lent_a_block(&source, 128 * KIB, GIB));
    for (uint64_t offset = 0; offset < 4 * MIB; offset += 128 * KIB)
        is_lent_a_block(&source, 128 * KIB, offset);
    assert_true(is_lent_a_block(&source, 128 * KIB, 2 * GIB));
    assert_false(is_lent_a_block(&source, 4 * KIB, 3 * GIB));
    for (uint64_t jump = 4; jump < 300; jump++)
        is_lent_a_block(&source, 128 * KIB, jump * GIB);
    assert_false(is_lent_a_block(&source, 128 * KIB, 300 * GIB));
    block_source_stop(&source);
    blocks_free(&source.blocks);
}

struct stall {
    pthread_t caller;
    atomic_bool has_begun, unwanted;
};

/* The helper's task takes a minute. The caller's ends well, and only then is it interrupted. */
static int stall_the_helper(void *context, size_t index, struct error *err)
{
    struct stall *stall = context;
    (void)index;
    if (!pthread_equal(pthread_self(), stall->caller)) {
        stall->has_begun = true;
        return wait_ms(60000, err);
    }
    while (!stall->has_begun)
        TRY(wait_ms(1, err));
    stall->unwanted = true;
    return 0;
}

static void an_interrupt_reaches_the_helpers_of_a_loop(void **state)
{
    struct stall stall = {.caller = pthread_self()};
    struct error err;
    interrupt_set(interrupt_on_flag(&stall.unwanted));
    int result = parallel_for(2, 2, stall_the_helper, &stall, &err);
    interrupt_set((struct interrupt){0});
    REFUSED(result, "interrupted");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(crc32c_has_its_check_value),
        cmocka_unit_test(pairs_sort_whatever_their_keys),
        cmocka_unit_test(only_well_formed_utf8_is_text),
        cmocka_unit_test(numbers_do_not_overflow),
        cmocka_unit_test(json_is_laid_out_for_reading),
        cmocka_unit_test(mixed_and_reordered_readers_are_all_followed),
        cmocka_unit_test(a_jump_loads_its_block_only_amid_sequential_reads),
        cmocka_unit_test(random_reads_fetch_nothing_ahead),
        cmocka_unit_test(an_interrupt_reaches_the_helpers_of_a_loop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
