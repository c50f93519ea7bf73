/* Assembles partitions and overlays. A member's box keeps the head's element order, so the part of
 * it that falls in a range of the head is one range of the member: one read, then copies by row. */
#include "codec/values/numbers.h"
#include "codec/values/tensor.h"

/* The place in the head of the member's element at `index`. */
static uint64_t place_in_head(const struct descriptor *member, const uint64_t *index)
{
    uint64_t place = 0;
    for (uint32_t axis = 0; axis < member->rank; axis++)
        place = place * member->parent_shape[axis] + member->shard_offset[axis] + index[axis];
    return place;
}

/* How many of the member's elements come before `place` in the head. */
static uint64_t elements_before(const struct descriptor *member, uint64_t place)
{
    uint64_t index[MAX_RANK];
    uint64_t slab = descriptor_elements(member);
    uint64_t before = 0;
    if (place == size_product(member->parent_shape, member->rank))
        return slab;
    unravel(place, member->parent_shape, member->rank, index);
    for (uint32_t axis = 0; axis < member->rank && index[axis] >= member->shard_offset[axis];
         axis++) {
        uint64_t inside = index[axis] - member->shard_offset[axis];
        if (inside >= member->shape[axis])
            return before + slab;
        slab /= member->shape[axis];
        before += inside * slab;
    }
    return before;
}

/* For each member, the places [key, value) between which its elements lie. */
static int measure_members(const struct tensor *head, struct prepared *reaches, struct error *err)
{
    AUTO(free) struct descriptor *d = NULL;
    NEW_RAW(d, 1, err);
    TRY(prepared_reserve(reaches, head->d.composite.member_count, err));
    VOLUME_EACH_MEMBER(head->volume, head->index, member) {
        const struct item *item = volume_item(head->volume, member);
        struct pair *reach = &reaches->pairs[item->position];
        uint64_t corner[MAX_RANK] = {0};
        item_decode(item, d);
        reach->key = place_in_head(d, corner);
        for (uint32_t axis = 0; axis < d->rank; axis++)
            corner[axis] = d->shape[axis] - 1;
        reach->value = descriptor_elements(d) ? place_in_head(d, corner) + 1 : 0;
    }
    return 0;
}

static int read_as_head_type(const struct tensor *member, const struct dtype *type, uint64_t first,
                             size_t count, void *out, bool *stored, struct error *err)
{
    if (tensor_type(&member->d) == type)
        return tensor_read(member, first, count, out, stored, err);
    AUTO(free) float *floats = NULL;
    NEW_RAW(floats, count, err);
    TRY(tensor_read(member, first, count, floats, stored, err));
    convert_from_float32(type, floats, count, out);
    return 0;
}

/* A sparse correction acts only where it stores an entry; `stored` is NULL for any other member. */
static void apply_row(const struct dtype *type, uint8_t combine, uint8_t *out, const uint8_t *in,
                      const bool *stored, size_t count)
{
    size_t width = dtype_width(type);
    for (size_t start = 0, end; start < count; start = end + 1) {
        const bool *gap = stored ? memchr(stored + start, false, count - start) : NULL;
        end = gap ? (size_t)(gap - stored) : count;
        if (combine == COMBINE_ADD && end > start)
            add_elements(type, out + start * width, in + start * width, end - start);
        else
            memcpy(out + start * width, in + start * width, (end - start) * width);
    }
}

static int apply_member(const struct tensor *head, const struct tensor *member, uint64_t first,
                        size_t count, uint8_t *out, struct error *err)
{
    const struct descriptor *d = &member->d;
    const struct dtype *type = descriptor_type(&head->d);
    uint8_t combine = member->item->position ? head->d.composite.combine : COMBINE_NONE;
    uint64_t start = elements_before(d, first);
    size_t length = elements_before(d, first + count) - start;
    size_t width = dtype_width(type);
    AUTO(free) uint8_t *values = NULL;
    AUTO(free) bool *stored = NULL;
    if (!length)
        return 0;
    NEW_RAW(values, length * width, err);
    if (combine != COMBINE_NONE)
        NEW_RAW(stored, length, err);
    TRY(read_as_head_type(member, type, start, length, values, stored, err));

    uint64_t index[MAX_RANK];
    unravel(start, d->shape, d->rank, index);
    for (size_t done = 0, run; done < length; done += run) {
        run = d->rank ? min_u64(length - done, d->shape[d->rank - 1] - index[d->rank - 1]) : 1;
        apply_row(type, combine, out + (place_in_head(d, index) - first) * width,
                  values + done * width, stored ? stored + done : NULL, run);
        advance_index(index, d->shape, d->rank, run);
    }
    return 0;
}

int merge_members(const struct tensor *head, uint64_t first, size_t count, void *out,
                  struct error *err)
{
    const struct prepared *reaches;
    TRY(tensor_prepare(head, measure_members, &reaches, err));
    for (size_t position = 0; position < reaches->count; position++) {
        AUTO(free) struct tensor *member = NULL;
        uint32_t index;
        if (reaches->pairs[position].value <= first ||
            reaches->pairs[position].key >= first + count ||
            !volume_find_position(head->volume, head->index, position, &index))
            continue;
        TRY(tensor_open(head->values, index, &member, err));
        if (apply_member(head, member, first, count, out, err) != 0)
            return fail_within(err, "member %zu", position);
    }
    return 0;
}
