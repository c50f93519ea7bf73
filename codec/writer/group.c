#include "codec/writer/group.h"

#include "codec/volume/graft.h"

struct grouping {
    struct volume *flat;
    struct graft *graft;
    uint32_t scope;
    uint32_t *order; /* The scope's items, sorted so that each group is one run. */
};

static bool is_number(struct span text)
{
    uint64_t value;
    return parse_number(text, 10, &value);
}

/* Part by part, numbers first and by length, so that layer 2 comes before layer 10. */
static int compare_items(const void *left, const void *right, void *volume)
{
    struct span a = item_name(volume_item(volume, *(const uint32_t *)left));
    struct span b = item_name(volume_item(volume, *(const uint32_t *)right));
    int by_length = (a.size > b.size) - (a.size < b.size);
    while (a.size && b.size) {
        struct span x = span_split(&a, '.');
        struct span y = span_split(&b, '.');
        if (is_number(x) != is_number(y))
            return is_number(x) ? -1 : 1;
        if (is_number(x) && x.size != y.size)
            return x.size < y.size ? -1 : 1;
        if (!span_equal(x, y))
            return span_compare(x, y);
    }
    return by_length;
}

/* The name up to and including the next dot after `skipped` bytes; empty if there is none. */
static struct span prefix_of(const struct grouping *g, size_t position, size_t skipped)
{
    struct span name = item_name(volume_item(g->flat, g->order[position]));
    const uint8_t *dot = skipped + 1 < name.size
                             ? memchr(name.data + skipped + 1, '.', name.size - skipped - 1)
                             : NULL;
    return span_at(name.data, dot ? (size_t)(dot - name.data) + 1 : 0);
}

/* The end of the member that starts at `position`: one item, or a run that shares a prefix. */
static size_t member_end(const struct grouping *g, size_t position, size_t end, size_t skipped)
{
    struct span prefix = prefix_of(g, position, skipped);
    while (++position < end && prefix.size && span_equal(prefix, prefix_of(g, position, skipped)))
        continue;
    return position;
}

/* A group whose name is taken, as "a" is beside "a.b", keeps its dot, or gets more. */
static int add_head(struct grouping *g, struct span prefix, uint32_t members, struct error *err)
{
    AUTO_BYTES struct bytes name = {0};
    struct descriptor head;
    uint32_t other;
    bytes_put(&name, span_at(prefix.data, prefix.size - 1));
    while (!name.failed && (volume_find_name(g->flat, g->scope, bytes_span(&name), &other) ||
                            builder_has_name(g->graft->builder, bytes_span(&name))))
        bytes_fill(&name, '.', 1);
    TRY(bytes_check(&name, err));
    descriptor_init(&head, DTYPE_UINT8, LAYOUT_COMPOSITE, 1, &(uint64_t){0});
    head.composite.rule = RULE_GROUP;
    head.composite.member_count = members;
    return builder_add_descriptor(g->graft->builder, &head,
                                  (struct new_item){.name = bytes_span(&name)}, err);
}

#define NO_MORE_LEVELS MAX_NAME_SIZE /* Skipping this much leaves no name a prefix. */

static int add_members(struct grouping *g, size_t position, size_t end, size_t skipped,
                       unsigned levels, struct error *err)
{
    for (size_t next; position < end; position = next) {
        struct span prefix = prefix_of(g, position, skipped);
        size_t inner = levels > 1 ? prefix.size : NO_MORE_LEVELS;
        uint32_t members = 0;
        next = member_end(g, position, end, skipped);
        if (!prefix.size) {
            TRY(graft_item(g->graft, g->order[position], err));
            continue;
        }
        for (size_t at = position; at < next; at = member_end(g, at, next, inner))
            members++;
        TRY(add_head(g, prefix, members, err));
        TRY(add_members(g, position, next, inner, levels - 1, err));
    }
    return 0;
}

static unsigned deepest_nesting(const struct volume *volume, uint32_t parent)
{
    unsigned deepest = 0;
    VOLUME_EACH_MEMBER(volume, parent, member)
        if ((volume_item(volume, member)->flags & (ITEM_COMPOSITE | ITEM_FOLDER)) == ITEM_COMPOSITE)
            deepest = (unsigned)max_u64(deepest, 1 + deepest_nesting(volume, member));
    return deepest;
}

/* Folders come last, each grouped within itself. */
static int group_scope(struct graft *graft, uint32_t scope, unsigned depth, struct error *err)
{
    AUTO(free) uint32_t *order = NULL;
    struct volume *flat = graft->from;
    unsigned nesting = deepest_nesting(flat, scope);
    size_t count = 0;
    NEW_RAW(order, volume_end(flat, scope) - (scope + 1), err);
    VOLUME_EACH_MEMBER(flat, scope, member)
        if (!(volume_item(flat, member)->flags & ITEM_FOLDER))
            order[count++] = member;
    if (nesting < depth)
        qsort_r(order, count, sizeof *order, compare_items, flat);
    TRY(add_members(&(struct grouping){flat, graft, scope, order}, 0, count,
                    nesting < depth ? 0 : NO_MORE_LEVELS, depth - nesting, err));
    VOLUME_EACH_MEMBER(flat, scope, member)
        if (volume_item(flat, member)->flags & ITEM_FOLDER) {
            TRY(graft_enter(graft, member, err));
            TRY(group_scope(graft, member, depth, err));
            TRY(graft_leave(graft, member, err));
        }
    return 0;
}

int volume_group(struct volume *flat, unsigned depth, struct volume **out, struct error *err)
{
    AUTO(volume_close) struct volume *grouped = NULL;
    AUTO(builder_free) struct builder *builder = NULL;
    AUTO_GRAFT struct graft graft = {0};
    TRY(builder_new_volume((struct read_rules){0}, &grouped, &builder, err));
    TRY(graft_begin(&graft, builder, flat, err));
    TRY(group_scope(&graft, VOLUME_ROOT, depth, err));
    TRY(graft_files(&graft, span_of(""), err));
    TRY(volume_set_kv(grouped, flat->kv, err));
    grouped->was_folder = flat->was_folder;
    *out = TAKE(grouped);
    return 0;
}
