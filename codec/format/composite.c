#include "codec/format/composite.h"

#include "codec/base/hash.h"
#include "codec/format/layout.h"

#define PRIME ((UINT64_C(1) << 61) - 1)

static const struct label rules[] = {
    {RULE_PARTITION, "partition"},
    {RULE_OVERLAY, "overlay"},
    {RULE_GROUP, "group"},
    {0, NULL},
};
static const struct label combine_ops[] = {
    {COMBINE_NONE, "none"},
    {COMBINE_REPLACE, "replace"},
    {COMBINE_ADD, "add"},
    {0, NULL},
};

const char *composite_rule_name(uint8_t rule)
{
    return label_name(rules, rule) ? label_name(rules, rule) : "composite";
}

static void head_fields(struct fields *f, struct descriptor *d)
{
    field_choice(f, "rule", rules, &d->composite.rule);
    field_choice_or_first(f, "combine_op", combine_ops, &d->composite.combine);
    f->reserved(f, 2);
    field_or(f, "member_count", FIELD_U32, &d->composite.member_count, 0);
}

static int head_validate(const struct descriptor *d, struct error *err)
{
    bool overlay = d->composite.rule == RULE_OVERLAY;
    uint8_t combine = d->composite.combine;
    REQUIRE(label_name(rules, d->composite.rule), err, "unknown composition rule 0x%02X",
            d->composite.rule);
    REQUIRE(overlay || combine == COMBINE_NONE, err, "only an overlay has a combine_op");
    REQUIRE(!overlay || combine == COMBINE_REPLACE || combine == COMBINE_ADD, err,
            "an overlay's combine_op must be replace or add");
    REQUIRE(!overlay || d->composite.member_count, err, "an overlay needs a base member");
    REQUIRE(d->composite.member_count != UINT32_MAX, err, "an open member_count is reserved");
    return 0;
}

const struct layout composite_layout = {
    .tag = LAYOUT_COMPOSITE,
    .name = "composite",
    .max_rank = MAX_RANK,
    .fields = head_fields,
    .validate = head_validate,
};

/* The exact-cover test. Give each boundary of each axis a random number h. A box's signature, the
 * product over the axes of h(end) - h(start), is then the sum of its unit cells' signatures. So the
 * members' signatures add up to the whole's if each cell is covered once, and otherwise (Schwartz
 * and Zippel) with a chance of at most rank / 2^61. No member is ever compared with another. */
static uint64_t box_signature(const struct composite_check *check, const uint64_t *start,
                              const uint64_t *shape)
{
    uint64_t product = 1;
    for (uint32_t axis = 0; axis < check->rank; axis++) {
        uint64_t seed = hash_number(check->seed, axis);
        uint64_t low = hash_number(seed, start[axis]) % PRIME;
        uint64_t high = hash_number(seed, start[axis] + shape[axis]) % PRIME;
        product = (uint64_t)((uint128)product * (high + PRIME - low) % PRIME);
    }
    return product;
}

void composite_begin(struct composite_check *check, const struct descriptor *head, uint64_t seed)
{
    *check = (struct composite_check){
        .rule = head->composite.rule,
        .type = head->type,
        .rank = head->rank,
        .expected = head->composite.member_count,
        .seed = seed,
    };
    memcpy(check->shape, head->shape, head->rank * sizeof *head->shape);
}

static bool is_head_shape(const struct composite_check *check, const uint64_t *shape)
{
    return memcmp(shape, check->shape, check->rank * sizeof *shape) == 0;
}

/* The specification both demands and forbids a role on a nested head; its position decides. */
static int check_overlay_role(const struct composite_check *check, const struct descriptor *member,
                              struct error *err)
{
    bool first = check->seen == 1;
    if (member->flags & HAS_MEMBER_ROLE)
        REQUIRE((member->member_role == ROLE_BASE) == first, err,
                "an overlay's first member must be its base, and no other");
    else
        REQUIRE(member->layout == LAYOUT_COMPOSITE, err,
                "a member of an overlay needs a member_role");
    REQUIRE(!first || is_head_shape(check, member->shape), err,
            "an overlay's base must span the head's shape");
    return 0;
}

int composite_add(struct composite_check *check, const struct descriptor *member, struct error *err)
{
    check->seen++;
    REQUIRE(check->rule == RULE_OVERLAY || !(member->flags & HAS_MEMBER_ROLE), err,
            "only a member of an overlay has a member_role");
    if (check->rule == RULE_GROUP)
        return 0;

    REQUIRE(member->flags & HAS_SHARD, err, "a member of a %s needs a shard section",
            composite_rule_name(check->rule));
    REQUIRE(member->rank == check->rank && is_head_shape(check, member->parent_shape), err,
            "parent_shape is not the shape of the head");
    REQUIRE(!descriptor_is_dynamic(member), err,
            "a dynamic dimension leaves the member's box undefined");
    bool is_group = member->layout == LAYOUT_COMPOSITE && member->composite.rule == RULE_GROUP;
    REQUIRE(member->type == check->type || member->flags & HAS_QUANTIZATION || is_group, err,
            "the member's type is not the head's, and it is not quantized");
    if (check->rule == RULE_OVERLAY)
        return check_overlay_role(check, member, err);

    check->signature =
        (check->signature + box_signature(check, member->shard_offset, member->shape)) % PRIME;
    check->volume = size_add(check->volume, descriptor_elements(member));
    return 0;
}

int composite_end(const struct composite_check *check, struct error *err)
{
    static const uint64_t origin[MAX_RANK];
    REQUIRE(check->seen == check->expected, err,
            "torn composite: only %u of its %u members are there", check->seen, check->expected);
    if (check->rule != RULE_PARTITION)
        return 0;
    uint64_t volume = size_product(check->shape, check->rank);
    REQUIRE(check->volume >= volume, err,
            "the partition has a gap: its members cover %" PRIu64 " of %" PRIu64 " elements",
            check->volume, volume);
    REQUIRE(check->volume == volume &&
                check->signature == box_signature(check, origin, check->shape),
            err, "the partition's members overlap");
    return 0;
}
