/* Composites in a stream. */
#include "codec/readers/stream.h"
#include "tests/unit/unit.h"

enum { SIDE = 8, NO_ROLE = -1 };

struct box {
    uint64_t offset[2], shape[2];
};

static const struct box whole = {{0, 0}, {SIDE, SIDE}};
static const struct box left = {{0, 0}, {SIDE, 4}};
static const struct box right = {{0, 4}, {SIDE, 4}};

static void place(struct descriptor *d, const struct box *box, int role)
{
    d->flags = HAS_SHARD | (role == NO_ROLE ? 0 : HAS_MEMBER_ROLE);
    d->member_role = role == ROLE_BASE;
    memcpy(d->parent_shape, whole.shape, sizeof whole.shape);
    memcpy(d->shard_offset, box->offset, sizeof box->offset);
}

static void head(struct descriptor *d, uint8_t rule, uint32_t members)
{
    descriptor_init(d, DTYPE_FLOAT32, LAYOUT_COMPOSITE, 2, whole.shape);
    d->composite.rule = rule;
    d->composite.combine = rule == RULE_OVERLAY ? COMBINE_ADD : COMBINE_NONE;
    d->composite.member_count = members;
}

static void put_head(struct bytes *stream, uint8_t rule, uint32_t members)
{
    struct descriptor d;
    head(&d, rule, members);
    put_tensor(stream, &d, NULL);
}

static void put_member(struct bytes *stream, const struct box *box, int role)
{
    struct descriptor d;
    row_major(&d, DTYPE_FLOAT32, 2, box->shape);
    place(&d, box, role);
    put_tensor(stream, &d, NULL);
}

/* Empties the stream for the next case. */
static int check(struct bytes *stream, struct error *err)
{
    AUTO(volume_close) struct volume *volume = NULL;
    int result = read_stream(stream, &volume, err);
    stream->size = 0;
    return result;
}

static void a_composite_is_one_item_and_may_nest(void **state)
{
    AUTO(volume_close) struct volume *volume = NULL;
    AUTO_BYTES struct bytes stream = {0};
    AUTO_BYTES struct bytes again = {0};
    struct error err;
    uint32_t index;
    put_member(&stream, &left, NO_ROLE);
    put_head(&stream, RULE_GROUP, 2);
    put_head(&stream, RULE_PARTITION, 2);
    put_member(&stream, &left, NO_ROLE);
    put_member(&stream, &right, NO_ROLE);
    put_head(&stream, RULE_GROUP, 0);
    put_member(&stream, &left, NO_ROLE);
    OK(read_stream(&stream, &volume, &err));

    assert_int_equal(volume->count, 7); /* Flat, every descriptor is there. */
    assert_true(volume_find_key(volume, span_of("000001/000000/000001"), &index) && index == 4);
    assert_true(volume_find_position(volume, VOLUME_ROOT, 2, &index) && index == 6);
    assert_false(volume_find_position(volume, VOLUME_ROOT, 3, &index));
    OK(write_again(volume, true, &again, &err));
    assert_true(span_equal(bytes_span(&again), bytes_span(&stream)));
}

static void a_torn_composite_is_refused(void **state)
{
    AUTO_BYTES struct bytes stream = {0};
    struct error err;
    put_head(&stream, RULE_PARTITION, 2);
    put_member(&stream, &left, NO_ROLE);
    REFUSED(check(&stream, &err), "torn composite: only 1 of its 2");
}

static void a_composite_appears_with_its_last_byte(void **state)
{
    AUTO(volume_close) struct volume *volume = NULL;
    AUTO(builder_free) struct builder *builder = NULL;
    AUTO_BYTES struct bytes stream = {0};
    struct error err;
    uint64_t offset = 0;
    put_head(&stream, RULE_PARTITION, 2);
    put_member(&stream, &left, NO_ROLE);
    put_member(&stream, &right, NO_ROLE);
    OK(volume_new(&volume, &err));
    OK(memory_source(bytes_span(&stream), &volume->source, &err));
    OK(builder_new(volume, (struct read_rules){0}, &builder, &err));
    for (size_t size = 0; size <= stream.size; size++) {
        volume->source->size = size;
        OK(stream_read(builder, &offset, false, &err));
        assert_int_equal(volume->count, size == stream.size ? 3 : 0);
    }
}

static void nesting_stops_at_the_limit(void **state)
{
    AUTO_BYTES struct bytes stream = {0};
    struct error err;
    for (unsigned depth = DEFAULT_MAX_DEPTH; depth <= DEFAULT_MAX_DEPTH + 1; depth++) {
        for (unsigned i = 0; i < depth; i++)
            put_head(&stream, RULE_GROUP, 1);
        put_member(&stream, &left, NO_ROLE);
        if (depth == DEFAULT_MAX_DEPTH)
            OK(check(&stream, &err));
        else
            REFUSED(check(&stream, &err), "deeper than the limit of 64");
    }
}

static int check_overlay(const struct box *first, int first_role, int second_role,
                         struct error *err)
{
    AUTO_BYTES struct bytes stream = {0};
    put_head(&stream, RULE_OVERLAY, 2);
    put_member(&stream, first, first_role);
    put_member(&stream, &right, second_role);
    return check(&stream, err);
}

static void an_overlay_starts_with_a_base_that_spans_it(void **state)
{
    struct error err;
    OK(check_overlay(&whole, ROLE_BASE, ROLE_CORRECTION, &err));
    REFUSED(check_overlay(&whole, ROLE_CORRECTION, ROLE_BASE, &err), "first member");
    REFUSED(check_overlay(&whole, ROLE_BASE, ROLE_BASE, &err), "first member");
    REFUSED(check_overlay(&whole, ROLE_BASE, NO_ROLE, &err), "needs a member_role");
    REFUSED(check_overlay(&left, ROLE_BASE, ROLE_CORRECTION, &err), "must span");
}

static void members_must_suit_their_head(void **state)
{
    static const char *const words[] = {"needs a shard", "parent_shape", "type is not",
                                        "only a member"};
    AUTO_BYTES struct bytes stream = {0};
    struct descriptor d;
    struct error err;
    for (size_t fault = 0; fault < COUNT_OF(words); fault++) {
        row_major(&d, fault == 2 ? DTYPE_INT32 : DTYPE_FLOAT32, 2, whole.shape);
        place(&d, &whole, fault == 3 ? ROLE_BASE : NO_ROLE);
        d.flags = fault == 0 ? 0 : d.flags;
        d.parent_shape[0] += fault == 1;
        put_head(&stream, RULE_PARTITION, 1);
        put_tensor(&stream, &d, NULL);
        REFUSED(check(&stream, &err), words[fault]);
    }
}

static size_t cut_randomly(struct box *boxes, size_t most, uint64_t *random)
{
    size_t count = 1;
    boxes[0] = whole;
    for (size_t tries = 1; tries < most; tries++) {
        struct box *box = &boxes[next_random(random) % count];
        uint64_t axis = next_random(random) % 2;
        uint64_t kept = next_random(random) % (box->shape[axis] + 1);
        boxes[count] = *box;
        boxes[count].offset[axis] += kept;
        boxes[count++].shape[axis] -= kept;
        box->shape[axis] = kept;
    }
    return count;
}

/* Moving a box keeps the volume, so only the signature can tell. */
static void exact_cover_agrees_with_painting_the_cells(void **state)
{
    AUTO_BYTES struct bytes stream = {0};
    uint64_t random = 0;
    unsigned verdicts[2] = {0};
    for (int round = 0; round < 2000; round++) {
        struct box boxes[8];
        uint8_t painted[SIDE][SIDE] = {0};
        struct error err;
        size_t count = cut_randomly(boxes, COUNT_OF(boxes), &random) - (round % 5 == 0);
        boxes[0].offset[round % 2] = next_random(&random) % (SIDE - boxes[0].shape[round % 2] + 1);
        put_head(&stream, RULE_PARTITION, (uint32_t)count);
        for (const struct box *box = boxes; box < boxes + count; box++) {
            put_member(&stream, box, NO_ROLE);
            for (uint64_t cell = 0; cell < box->shape[0] * box->shape[1]; cell++)
                painted[box->offset[0] + cell / box->shape[1]]
                       [box->offset[1] + cell % box->shape[1]]++;
        }
        bool exact = !memchr(painted, 0, sizeof painted);
        assert_int_equal(check(&stream, &err) == 0, exact);
        verdicts[exact]++;
    }
    assert_true(verdicts[0] > 200 && verdicts[1] > 200);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_composite_is_one_item_and_may_nest),
        cmocka_unit_test(a_torn_composite_is_refused),
        cmocka_unit_test(a_composite_appears_with_its_last_byte),
        cmocka_unit_test(nesting_stops_at_the_limit),
        cmocka_unit_test(an_overlay_starts_with_a_base_that_spans_it),
        cmocka_unit_test(members_must_suit_their_head),
        cmocka_unit_test(exact_cover_agrees_with_painting_the_cells),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
