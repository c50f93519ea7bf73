/* Assembles partitions and overlays. A member's box keeps the head's element order, so the part of
 * it that falls in a range of the head is one range of the member: one read, then copies by row. */
#include "codec/format/layout.h"
#include "codec/values/bands.h"
#include "codec/values/numbers.h"
#include "codec/values/reach.h"

#define LONGEST_READ (256 * KIB) /* Elements of a member at a time. */
#define SHORTEST_BAND MIB        /* In elements. */

enum {
    ENTRY_COST = 256,    /* With fewer elements for each entry, dequantizing all is faster. */
    VISIT_COST = 512,    /* In elements that could be copied instead. */
    MEMBER_SHARE = 2048, /* The elements of a band for each member. */
    FEW_VISITS = 16,
    PATIENCE = 8, /* A band is made when this part of its cost has been wasted. */
};

/* What is kept for a head. */
struct assembly {
    struct bands bands;
    struct reach *reach;
    _Atomic uint64_t waste;  /* Visits to members since a band was last due. */
    _Atomic uint64_t enough; /* So much waste makes another worth considering. */
};

static int assembly_of(const struct tensor *head, struct assembly **out, struct error *err);
static int merge_range(const struct tensor *head, uint64_t first, size_t count, void *out,
                       struct error *err);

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

/* One member's turn at a range of the head. */
struct visit {
    const struct tensor *member;
    const struct dtype *type; /* The head's. */
    uint8_t combine;
    uint64_t first; /* The place in the head of the start of `out`. */
    uint8_t *out;
};

static uint8_t *target_at(const struct visit *visit, const uint64_t *index)
{
    uint64_t place = place_in_head(&visit->member->d, index);
    return visit->out + (place - visit->first) * dtype_width(visit->type);
}

static uint8_t *target_of(const struct visit *visit, uint64_t element)
{
    uint64_t index[MAX_RANK];
    unravel(element, visit->member->d.shape, visit->member->d.rank, index);
    return target_at(visit, index);
}

/* In the head's type. A nested head needs no bands, as those of the outermost cover it. */
static int read_member(const struct visit *visit, uint64_t start, size_t length, void *out,
                       bool *stored, struct error *err)
{
    const struct tensor *member = visit->member;
    AUTO(free) float *floats = NULL;
    if (tensor_type(&member->d) == visit->type)
        return member->d.layout == LAYOUT_COMPOSITE
                   ? merge_range(member, start, length, out, err)
                   : tensor_read(member, start, length, out, stored, err);
    NEW_RAW(floats, length, err);
    TRY(tensor_read(member, start, length, floats, stored, err));
    convert_from_float32(visit->type, floats, length, out);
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

static void apply_rows(const struct visit *visit, uint64_t start, size_t length,
                       const uint8_t *values, const bool *stored)
{
    const struct descriptor *d = &visit->member->d;
    size_t width = dtype_width(visit->type);
    uint64_t row = d->rank ? d->shape[d->rank - 1] : 1;
    uint64_t index[MAX_RANK];
    unravel(start, d->shape, d->rank, index);
    for (size_t done = 0, run; done < length; done += run) {
        uint8_t *out = target_at(visit, index);
        if (row == 1 && d->rank > 1 && !stored && visit->combine != COMBINE_ADD) { /* A column. */
            run = min_u64(length - done, d->shape[d->rank - 2] - index[d->rank - 2]);
            for (size_t i = 0; i < run; i++)
                element_copy(out, i * d->parent_shape[d->rank - 1], values, done + i, width);
            advance_index(index, d->shape, d->rank - 1, run);
            continue;
        }
        run = d->rank ? min_u64(length - done, row - index[d->rank - 1]) : 1;
        apply_row(visit->type, visit->combine, out, values + done * width,
                  stored ? stored + done : NULL, run);
        advance_index(index, d->shape, d->rank, run);
    }
}

static bool is_sparse_correction(const struct visit *visit)
{
    return visit->combine != COMBINE_NONE && layout_is_sparse(visit->member->d.layout);
}

static int apply_densely(const struct visit *visit, uint64_t start, size_t length,
                         struct error *err)
{
    size_t width = dtype_width(visit->type);
    uint8_t *target = target_of(visit, start);
    AUTO(free) uint8_t *values = NULL;
    AUTO(free) bool *stored = NULL;
    if (is_sparse_correction(visit))
        NEW_RAW(stored, length, err);
    else if (visit->combine != COMBINE_ADD &&
             target_of(visit, start + length - 1) == target + (length - 1) * width)
        return read_member(visit, start, length, target, NULL, err);
    NEW_RAW(values, length * width, err);
    TRY(read_member(visit, start, length, values, stored, err));
    apply_rows(visit, start, length, values, stored);
    return 0;
}

/* In the head's type. */
static int read_entries(const struct visit *visit, const struct pair *entries, size_t count,
                        uint8_t *out, struct error *err)
{
    const struct tensor *member = visit->member;
    struct array data = tensor_data(member);
    bool quantized = member->d.flags & HAS_QUANTIZATION;
    size_t width = dtype_width(data.type);
    AUTO(free) int64_t *positions = NULL;
    AUTO(free) uint8_t *codes = NULL;
    AUTO(free) float *floats = NULL;
    NEW_RAW(positions, count, err);
    for (size_t i = 0; i < count; i++)
        positions[i] = (int64_t)entries[i].value;
    if (!quantized)
        return array_gather(&data, positions, count, out, err);

    NEW_RAW(codes, count * width, err);
    NEW_RAW(floats, count, err);
    TRY(array_gather(&data, positions, count, codes, err));
    for (size_t i = 0; i < count; i++)
        TRY(dequantize(member, entries[i].key, 1, codes + i * width, &positions[i], &floats[i],
                       err));
    if (visit->type->tag == DTYPE_FLOAT32)
        memcpy(out, floats, count * sizeof *floats);
    else
        convert_from_float32(visit->type, floats, count, out);
    return 0;
}

/* Costs what its entries do, however large its box is. */
static int apply_sparsely(const struct visit *visit, uint64_t start, size_t length,
                          struct error *err)
{
    size_t width = dtype_width(visit->type);
    AUTO_BYTES struct bytes list = {0};
    AUTO(free) uint8_t *values = NULL;
    TRY(sparse_entries(visit->member, start, length, &list, err));
    const struct pair *entries = LIST_ITEMS(struct pair, &list);
    size_t count = LIST_COUNT(struct pair, &list);
    if (!count)
        return 0;
    if (visit->member->d.flags & HAS_QUANTIZATION && count * ENTRY_COST > length)
        return apply_densely(visit, start, length, err);
    NEW_RAW(values, count * width, err);
    TRY(read_entries(visit, entries, count, values, err));
    for (size_t i = 0; i < count; i++)
        apply_row(visit->type, visit->combine, target_of(visit, entries[i].key), values + i * width,
                  NULL, 1);
    return 0;
}

static int apply_member(const struct visit *visit, size_t count, struct error *err)
{
    const struct descriptor *d = &visit->member->d;
    uint64_t end = elements_before(d, visit->first + count);
    for (uint64_t start = elements_before(d, visit->first); start < end; start += LONGEST_READ) {
        TRY(interrupt_check(err));
        TRY((is_sparse_correction(visit) ? apply_sparsely : apply_densely)(
            visit, start, min_u64(end - start, LONGEST_READ), err));
    }
    return 0;
}

static int find_members(const struct tensor *head, uint64_t first, uint64_t count,
                        struct member_set *out, struct error *err)
{
    struct assembly *assembly;
    TRY(assembly_of(head, &assembly, err));
    return reach_find(assembly->reach, first, count, out, err);
}

/* Adds how many members a range would visit, at any depth. */
static int count_visits(const struct tensor *head, uint64_t first, uint64_t count, uint64_t *visits,
                        struct error *err)
{
    AUTO_MEMBER_SET struct member_set members = {0};
    TRY(find_members(head, first, count, &members, err));
    *visits += members.count;
    for (uint32_t index; members.weight > members.count && member_set_take(&members, &index);) {
        AUTO(free) struct tensor *member = NULL;
        if (!(volume_item(head->volume, index)->flags & ITEM_COMPOSITE))
            continue;
        TRY(interrupt_check(err));
        TRY(tensor_open(head->values, index, &member, err));
        uint64_t start = elements_before(&member->d, first);
        uint64_t length = elements_before(&member->d, first + count) - start;
        if (count_visits(member, start, length, visits, err) != 0)
            return fail_within(err, "member %u", member->item->position);
    }
    return 0;
}

static int merge_range(const struct tensor *head, uint64_t first, size_t count, void *out,
                       struct error *err)
{
    AUTO_MEMBER_SET struct member_set members = {0};
    TRY(find_members(head, first, count, &members, err));
    for (uint32_t index; member_set_take(&members, &index);) {
        AUTO(free) struct tensor *member = NULL;
        TRY(tensor_open(head->values, index, &member, err));
        uint32_t position = member->item->position;
        uint8_t combine = position ? head->d.composite.combine : COMBINE_NONE;
        struct visit visit = {member, descriptor_type(&head->d), combine, first, out};
        if (apply_member(&visit, count, err) != 0)
            return fail_within(err, "member %u", position);
    }
    return 0;
}

/* Where members are thin, as columns are, each read visits all of them for a few elements each. A
 * band is due once reads have wasted a good part of what it would take. If no read follows, it has
 * cost a small multiple of what was spent before. */
static int is_due(struct bands *bands, const struct tensor *head, uint64_t first, size_t count,
                  bool *due, struct error *err)
{
    struct assembly *assembly = (struct assembly *)bands;
    uint64_t visits = 0;
    uint64_t price = 0;
    TRY(count_visits(head, first, count, &visits, err));
    if (visits < FEW_VISITS || visits <= count / VISIT_COST)
        return 0;
    assembly->waste += visits - count / VISIT_COST;
    uint64_t waste = assembly->waste;
    if (waste <= assembly->enough)
        return 0;

    struct extent band = block_of_size(bands->length, descriptor_elements(&head->d), first);
    TRY(count_visits(head, band.offset, band.size, &price, err));
    *due = waste >= price / PATIENCE;
    assembly->enough = (*due ? bands->length / VISIT_COST : price) / PATIENCE;
    if (*due)
        assembly->waste = 0;
    return 0;
}

static void assembly_free(void *state)
{
    struct assembly *assembly = state;
    bands_free(&assembly->bands);
    reach_free(assembly->reach);
    free(assembly);
}

static int prepare(const struct tensor *head, struct prepared *prepared, struct error *err)
{
    static const struct band_ops ops = {merge_range, is_due};
    uint64_t shares = (uint64_t)(head->item->end - head->index) * MEMBER_SHARE;
    struct assembly *assembly;
    NEW(assembly, 1, err);
    prepared->state = assembly;
    prepared->free_state = assembly_free;
    bands_init(&assembly->bands, &ops, head, max_u64(shares, SHORTEST_BAND));
    assembly->enough = assembly->bands.length / VISIT_COST / PATIENCE;
    return reach_new(head, &assembly->reach, err);
}

static int assembly_of(const struct tensor *head, struct assembly **out, struct error *err)
{
    const struct prepared *prepared;
    TRY(tensor_prepare(head, prepare, &prepared, err));
    *out = prepared->state;
    return 0;
}

int merge_members(const struct tensor *head, uint64_t first, size_t count, void *out,
                  struct error *err)
{
    struct assembly *assembly;
    TRY(assembly_of(head, &assembly, err));
    return bands_read(&assembly->bands, head, first, count, out, err);
}
