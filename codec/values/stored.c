/* Recognises values that need no decoding, because the source holds them as they are wanted. */
#include "codec/format/address.h"
#include "codec/format/layout.h"
#include "codec/values/tensor.h"
#include "codec/values/values.h"

static bool is_whole_rows(const struct descriptor *member)
{
    uint64_t bits = size_mul(descriptor_elements(member), descriptor_element_bits(member));
    return member->rank && bits % 8 == 0 &&
           memcmp(member->shape + 1, member->parent_shape + 1,
                  (member->rank - 1) * sizeof *member->shape) == 0;
}

/* A partition cut along axis 0 is its members, one after another, in whatever order they came. */
static int find_in_partition(const struct tensor *head, struct bytes *ranges, bool *found,
                             struct error *err)
{
    AUTO(free) struct descriptor *d = NULL;
    AUTO(free) struct pair *order = NULL;
    size_t count = 0;
    NEW_RAW(d, 1, err);
    NEW_RAW(order, head->d.composite.member_count, err);
    VOLUME_EACH_MEMBER(head->volume, head->index, member) {
        item_decode(volume_item(head->volume, member), d);
        if (!is_whole_rows(d))
            return 0;
        order[count++] = (struct pair){d->shard_offset[0], member};
    }
    sort_pairs(order, count);
    *found = true;
    for (size_t i = 0; i < count && *found; i++)
        TRY(values_find_stored(head->values, (uint32_t)order[i].value, LAYOUT_ROW_MAJOR, ranges,
                               found, err));
    return 0;
}

int values_find_stored(struct values *values, uint32_t index, uint8_t order, struct bytes *ranges,
                       bool *found, struct error *err)
{
    AUTO(free) struct tensor *tensor = NULL;
    TRY(tensor_open(values, index, &tensor, err));
    const struct descriptor *d = &tensor->d;
    *found = !descriptor_elements(d) && d->layout != LAYOUT_BLOCK_PAGED;
    if (*found || d->flags & HAS_QUANTIZATION)
        return 0;
    if (d->layout == LAYOUT_COMPOSITE && d->composite.rule == RULE_PARTITION &&
        order == LAYOUT_ROW_MAJOR)
        return find_in_partition(tensor, ranges, found, err);
    if (d->layout > LAYOUT_STRIDED)
        return 0;

    AUTO(free) struct addressing *plan = NULL; /* Too large for each level of a recursion. */
    NEW_RAW(plan, 1, err);
    addressing_plan(d, plan);
    *found = addressing_is_dense(plan, order);
    struct slice range = volume_buffer(tensor->volume, tensor->item, 0);
    range.offset += d->byte_offset;
    range.size = packed_size(descriptor_element_bits(d), descriptor_elements(d));
    if (*found)
        LIST_ADD(ranges, range);
    return bytes_check(ranges, err);
}
