/* The members' boxes are in a k-d tree, each node of which has the box around those below it. A box
 * says little of a sparse correction that spans the head, so that is filed by its entries instead.
 * A box is a pair [key, value) for each axis. */
#include "codec/values/reach.h"

#include "codec/format/layout.h"

enum {
    LEAF_SIZE = 8,
    MOST_ENTRIES = 4096, /* Of a correction that is filed by them. */
    WIDE = 16,           /* Its box has at least this part of the head, so most reads touch it. */
};

struct reach {
    uint32_t rank;
    uint64_t shape[MAX_RANK];
    struct prepared members; /* By position: how many items it is, and the number of the first. */
    struct prepared boxes;   /* By position. */
    struct prepared order;   /* The values are the positions in the tree, leaf by leaf. */
    struct prepared nodes;   /* Boxes. Node 1 is the root, and node N has 2N and 2N + 1. */
    struct prepared entries; /* A place in the head and a position, by place. */
    size_t box_count, entry_count;
};

void reach_free(struct reach *reach)
{
    if (!reach)
        return;
    prepared_free(&reach->members);
    prepared_free(&reach->boxes);
    prepared_free(&reach->order);
    prepared_free(&reach->nodes);
    prepared_free(&reach->entries);
    free(reach);
}

DEFINE_AUTO(reach_free)

static struct pair *box_at(const struct reach *reach, const struct prepared *boxes, size_t number)
{
    return boxes->pairs + number * reach->rank;
}

/* A node, and its part of `order`. */
struct subtree {
    size_t node, first, count;
};

static struct subtree half_of(struct subtree whole, bool second)
{
    size_t half = whole.count / 2;
    return second ? (struct subtree){2 * whole.node + 1, whole.first + half, whole.count - half}
                  : (struct subtree){2 * whole.node, whole.first, half};
}

static struct pair side_of(const struct reach *reach, const struct pair *ordered, uint32_t axis)
{
    return box_at(reach, &reach->boxes, ordered->value)[axis];
}

/* Sets the node's box, and sorts its members by the start or the end in which they differ most. */
static void arrange(struct reach *reach, struct subtree tree)
{
    struct pair *order = reach->order.pairs + tree.first;
    double widest = 0;
    uint32_t chosen = 0;
    bool by_end = false;
    for (uint32_t axis = 0; axis < reach->rank; axis++) {
        struct pair least = {UINT64_MAX, UINT64_MAX};
        struct pair most = {0, 0};
        for (size_t i = 0; i < tree.count; i++) {
            struct pair side = side_of(reach, &order[i], axis);
            least = (struct pair){min_u64(least.key, side.key), min_u64(least.value, side.value)};
            most = (struct pair){max_u64(most.key, side.key), max_u64(most.value, side.value)};
        }
        box_at(reach, &reach->nodes, tree.node)[axis] = (struct pair){least.key, most.value};
        uint64_t starts = most.key - least.key;
        uint64_t ends = most.value - least.value;
        double spread = (double)max_u64(starts, ends) / (double)reach->shape[axis];
        if (spread > widest) {
            widest = spread;
            chosen = axis;
            by_end = ends > starts;
        }
    }
    for (size_t i = 0; widest > 0 && i < tree.count; i++) {
        struct pair side = side_of(reach, &order[i], chosen);
        order[i].key = by_end ? side.value : side.key;
    }
    if (widest > 0)
        sort_pairs(order, tree.count);
}

static int grow_tree(struct reach *reach, struct subtree tree, struct error *err)
{
    arrange(reach, tree);
    if (tree.count <= LEAF_SIZE)
        return 0;
    TRY(interrupt_check(err));
    TRY(grow_tree(reach, half_of(tree, false), err));
    return grow_tree(reach, half_of(tree, true), err);
}

static bool goes_by_entries(const struct tensor *head, const struct item *item,
                            const struct descriptor *d)
{
    return head->d.composite.rule == RULE_OVERLAY && head->d.composite.member_count > LEAF_SIZE &&
           item->position && layout_is_sparse(d->layout) && d->nnz <= MOST_ENTRIES &&
           descriptor_elements(d) >= descriptor_elements(&head->d) / WIDE;
}

static int file_entries(struct reach *reach, const struct tensor *member, size_t position,
                        struct error *err)
{
    const struct descriptor *d = &member->d;
    AUTO_BYTES struct bytes entries = {0};
    TRY(sparse_entries(member, 0, descriptor_elements(d), &entries, err));
    LIST_EACH(const struct pair, entry, &entries) {
        uint64_t index[MAX_RANK];
        unravel(entry->key, d->shape, d->rank, index);
        reach->entries.pairs[reach->entry_count++] =
            (struct pair){place_in_head(d, index), position};
    }
    return 0;
}

/* A correction with broken indices goes by its box, and so fails only the reads that touch that. */
static int file_member(struct reach *reach, const struct tensor *head, uint32_t index,
                       size_t position, struct error *err)
{
    AUTO(free) struct tensor *member = NULL;
    TRY(interrupt_check(err));
    TRY(tensor_open(head->values, index, &member, err));
    const struct descriptor *d = &member->d;
    reach->members.pairs[position] = (struct pair){member->item->end - index, index};
    if (!descriptor_elements(d))
        return 0;
    if (goes_by_entries(head, member->item, d)) {
        if (file_entries(reach, member, position, err) == 0)
            return 0;
        if (err->code != EBADMSG)
            return fail_within(err, "member %zu", position);
    }
    for (uint32_t axis = 0; axis < d->rank; axis++)
        box_at(reach, &reach->boxes, position)[axis] =
            (struct pair){d->shard_offset[axis], d->shard_offset[axis] + d->shape[axis]};
    reach->order.pairs[reach->box_count++].value = position;
    return 0;
}

static int reserve_entries(struct reach *reach, const struct tensor *head, struct error *err)
{
    AUTO(free) struct descriptor *d = NULL;
    size_t count = 0;
    NEW_RAW(d, 1, err);
    VOLUME_EACH_MEMBER(head->volume, head->index, member) {
        const struct item *item = volume_item(head->volume, member);
        if (item->buffer_count < 2) /* It has no indices. */
            continue;
        item_decode(item, d);
        count += goes_by_entries(head, item, d) ? d->nnz : 0;
    }
    return prepared_reserve(&reach->entries, count, err);
}

int reach_new(const struct tensor *head, struct reach **out, struct error *err)
{
    AUTO(reach_free) struct reach *reach = NULL;
    size_t count = head->d.composite.member_count;
    size_t position = 0;
    size_t nodes = 2;
    NEW(reach, 1, err);
    reach->rank = head->d.rank;
    memcpy(reach->shape, head->d.shape, reach->rank * sizeof *reach->shape);
    TRY(prepared_reserve(&reach->members, count, err));
    TRY(prepared_reserve(&reach->boxes, count * reach->rank, err));
    TRY(prepared_reserve(&reach->order, count, err));
    TRY(reserve_entries(reach, head, err));
    VOLUME_EACH_MEMBER(head->volume, head->index, member)
        TRY(file_member(reach, head, member, position++, err));
    sort_pairs(reach->entries.pairs, reach->entry_count);

    for (size_t size = reach->box_count; size > LEAF_SIZE; size = divide_up(size, 2))
        nodes *= 2;
    TRY(prepared_reserve(&reach->nodes, nodes * reach->rank, err));
    TRY(grow_tree(reach, (struct subtree){1, 0, reach->box_count}, err));
    *out = TAKE(reach);
    return 0;
}

/* A range, by the indices of its first and its last element. */
struct search {
    uint32_t rank;
    uint64_t first[MAX_RANK], last[MAX_RANK];
    struct member_set *found;
};

static bool holds(struct pair side, uint64_t coordinate)
{
    return side.key <= coordinate && coordinate < side.value;
}

/* Each compares a corner of the box with an end of the range, from this axis on. */
static bool ends_after_first(const struct search *s, const struct pair *box, uint32_t axis)
{
    while (axis < s->rank && box[axis].value - 1 == s->first[axis])
        axis++;
    return axis == s->rank || box[axis].value > s->first[axis];
}

static bool starts_before_last(const struct search *s, const struct pair *box, uint32_t axis)
{
    while (axis < s->rank && box[axis].key == s->last[axis])
        axis++;
    return axis == s->rank || box[axis].key < s->last[axis];
}

/* On the first axis where its ends differ, a range is whole slabs between two partial ones. */
static bool touches(const struct search *s, const struct pair *box)
{
    uint32_t axis = 0;
    for (; axis < s->rank && s->first[axis] == s->last[axis]; axis++)
        if (!holds(box[axis], s->first[axis]))
            return false;
    return axis == s->rank ||
           max_u64(box[axis].key, s->first[axis] + 1) < min_u64(box[axis].value, s->last[axis]) ||
           (holds(box[axis], s->first[axis]) && ends_after_first(s, box, axis + 1)) ||
           (holds(box[axis], s->last[axis]) && starts_before_last(s, box, axis + 1));
}

static void add_member(struct member_set *set, size_t position)
{
    uint64_t bit = (uint64_t)1 << position % 64;
    if (set->bits[position / 64] & bit)
        return;
    set->bits[position / 64] |= bit;
    set->word = min_u64(set->word, position / 64);
    set->count++;
    set->weight += set->reach->members.pairs[position].key;
}

static void search_tree(const struct reach *reach, const struct search *s, struct subtree tree)
{
    if (!touches(s, box_at(reach, &reach->nodes, tree.node)))
        return;
    if (tree.count > LEAF_SIZE) {
        search_tree(reach, s, half_of(tree, false));
        search_tree(reach, s, half_of(tree, true));
        return;
    }
    for (size_t i = tree.first; i < tree.first + tree.count; i++)
        if (touches(s, box_at(reach, &reach->boxes, reach->order.pairs[i].value)))
            add_member(s->found, reach->order.pairs[i].value);
}

int reach_find(const struct reach *reach, uint64_t first, uint64_t count, struct member_set *out,
               struct error *err)
{
    struct search search = {reach->rank, .found = out};
    const struct pair *entries = reach->entries.pairs;
    *out = (struct member_set){reach, .word = SIZE_MAX};
    NEW(out->bits, divide_up(reach->members.count, 64), err);
    unravel(first, reach->shape, reach->rank, search.first);
    unravel(first + count - 1, reach->shape, reach->rank, search.last);
    search_tree(reach, &search, (struct subtree){1, 0, reach->box_count});
    size_t i = first ? count_up_to(entries, reach->entry_count, sizeof *entries, first - 1) : 0;
    for (; i < reach->entry_count && entries[i].key - first < count; i++)
        add_member(out, entries[i].value);
    return 0;
}

bool member_set_take(struct member_set *set, uint32_t *index)
{
    if (!set->count)
        return false;
    while (!set->bits[set->word])
        set->word++;
    uint64_t *word = &set->bits[set->word];
    struct pair member = set->reach->members.pairs[64 * set->word + (size_t)__builtin_ctzll(*word)];
    *word &= *word - 1;
    set->count--;
    set->weight -= member.key;
    *index = (uint32_t)member.value;
    return true;
}

void member_set_free(struct member_set *set)
{
    free(set->bits);
}
