#include "codec/volume/builder.h"

#include "codec/format/layout.h"

struct open_item {
    uint32_t index;
    uint32_t members;
    struct composite_check check; /* Unused for a folder. */
};

int builder_new(struct volume *volume, struct read_rules rules, struct builder **out,
                struct error *err)
{
    NEW(*out, 1, err);
    (*out)->volume = volume;
    (*out)->rules = rules;
    if (!rules.max_depth)
        (*out)->rules.max_depth = DEFAULT_MAX_DEPTH;
    return 0;
}

void builder_free(struct builder *builder)
{
    if (builder)
        bytes_free(&builder->open);
    free(builder);
}

static struct open_item *innermost(const struct builder *builder)
{
    size_t count = LIST_COUNT(struct open_item, &builder->open);
    return count ? LIST_ITEMS(struct open_item, &builder->open) + count - 1 : NULL;
}

/* Folders only ever lie outside composites. */
static struct open_item *open_composite(const struct builder *builder)
{
    return builder->depth ? innermost(builder) : NULL;
}

static uint32_t next_position(struct builder *builder)
{
    struct open_item *parent = innermost(builder);
    return parent ? parent->members++ : builder->top_level++;
}

uint32_t builder_next_place(const struct builder *builder, uint32_t *position)
{
    const struct open_item *parent = innermost(builder);
    *position = parent ? parent->members : builder->top_level;
    return parent ? parent->index : VOLUME_ROOT;
}

int builder_tolerate(struct builder *builder, struct error *err)
{
    if (!builder->rules.permissive || err->code != EBADMSG)
        return -1;
    if (builder->rules.report)
        builder->rules.report(builder->rules.context, err);
    LOCK(&builder->volume->mutex);
    if (!builder->volume->damage.code)
        builder->volume->damage = *err;
    return 0;
}

/* `culprit` breaks a rule, and `victim` is damaged by that. */
static int damage(struct builder *builder, uint32_t culprit, uint32_t victim, struct error *err)
{
    volume_blame(builder->volume, culprit, err);
    if (builder->rules.permissive) /* Otherwise the reader adds the place. */
        error_prefix(err, "before byte %" PRIu64,
                     volume_item(builder->volume, culprit)->data_offset);
    volume_item(builder->volume, victim)->flags |= ITEM_DAMAGED | ITEM_OPAQUE;
    return builder_tolerate(builder, err);
}

/* A finished item passes its flaws on to its composite, or is published. */
static void settle(struct builder *builder, const struct item *item)
{
    const struct open_item *parent = open_composite(builder);
    if (parent)
        volume_item(builder->volume, parent->index)->flags |= item->flags & ITEM_OPAQUE;
    if (parent && item->flags & ITEM_DAMAGED &&
        (item->flags & ITEM_COMPOSITE || parent->check.rule != RULE_GROUP))
        volume_item(builder->volume, parent->index)->flags |= ITEM_DAMAGED;
    if (!builder->open.size)
        builder->volume->count = builder->count;
}

static void pop(struct builder *builder)
{
    struct item *item = volume_item(builder->volume, innermost(builder)->index);
    item->end = builder->count;
    builder->open.size -= sizeof(struct open_item);
    builder->depth -= builder->depth > 0;
    settle(builder, item);
}

/* Closes the composites that have all their members or, with `all`, every one. */
static int close_composites(struct builder *builder, bool all, struct error *err)
{
    for (struct open_item *open;
         (open = open_composite(builder)) && (all || open->members == open->check.expected);) {
        if (composite_end(&open->check, err) != 0)
            TRY(damage(builder, open->index, open->index, err));
        pop(builder);
    }
    return 0;
}

static bool has_no_values(const struct descriptor *d)
{
    bool is_group = d->layout == LAYOUT_COMPOSITE && d->composite.rule == RULE_GROUP;
    return is_group || tag_is_private(d->type) || tag_is_private(d->layout) ||
           d->type == DTYPE_FLOAT128 || descriptor_is_dynamic(d);
}

static int store(struct builder *builder, const struct new_item *new, struct error *err)
{
    struct volume *volume = builder->volume;
    const struct descriptor *d = &builder->descriptor;
    const struct open_item *parent = innermost(builder);
    REQUIRE(builder->count < MAX_ITEMS, err, "there are more items than the limit of %d",
            MAX_ITEMS);
    REQUIRE(new->name.size <= MAX_NAME_SIZE, err, "a name is longer than the limit of %d bytes",
            MAX_NAME_SIZE);
    if (!volume->chunks[builder->count / ITEMS_PER_CHUNK])
        NEW_RAW(volume->chunks[builder->count / ITEMS_PER_CHUNK], ITEMS_PER_CHUNK, err);
    uint8_t *bytes = arena_take(&volume->arena, new->descriptor.size + new->name.size);
    if (!bytes)
        return fail_memory(err);
    memcpy(bytes, new->descriptor.data, new->descriptor.size);
    if (new->name.size)
        memcpy(bytes + new->descriptor.size, new->name.data, new->name.size);

    *volume_item(volume, builder->count) = (struct item){
        .bytes = bytes,
        .data_offset = new->data_offset,
        .parent = parent ? parent->index : VOLUME_ROOT,
        .position = next_position(builder),
        .end = builder->count + 1,
        .descriptor_size = (uint32_t) new->descriptor.size,
        .table_offset = d->table_offset,
        .name_size = (uint16_t) new->name.size,
        .buffer_count = d->buffer_count,
        .flags = (d->layout == LAYOUT_COMPOSITE ? ITEM_COMPOSITE : 0) |
                 (has_no_values(d) ? ITEM_OPAQUE : 0),
        .alignment_bits = new->alignment_bits,
    };
    builder->count++;
    return 0;
}

/* In permissive mode the second bearer of a name loses it, and goes by its position. */
static int claim_name(struct builder *builder, uint32_t index, struct error *err)
{
    struct volume *volume = builder->volume;
    struct item *item = volume_item(volume, index);
    uint32_t other;
    if (!item->name_size)
        return 0;
    if (!volume_find_name_below(volume, volume_scope(volume, item->parent), item_name(item), index,
                                &other))
        return volume_register_name(volume, index, err);
    error_set(err, EBADMSG, "two items have this name");
    volume_blame(volume, index, err);
    item->name_size = 0;
    return builder_tolerate(builder, err);
}

static int push(struct builder *builder, uint32_t index, struct error *err)
{
    struct open_item *open = bytes_grow(&builder->open, sizeof *open);
    if (!open)
        return fail_memory(err);
    open->index = index;
    open->members = 0;
    composite_begin(&open->check, &builder->descriptor, builder->volume->seed);
    return 0;
}

int builder_add(struct builder *builder, const struct new_item *item, struct error *err)
{
    struct descriptor *d = &builder->descriptor;
    struct open_item *parent = open_composite(builder);
    uint32_t index = builder->count;
    TRY(descriptor_decode(item->descriptor, d, err));
    bool head = d->layout == LAYOUT_COMPOSITE;
    REQUIRE(!head || builder->depth < builder->rules.max_depth, err,
            "composites nest deeper than the limit of %" PRIu64 " (max_depth)",
            builder->rules.max_depth);
    TRY(store(builder, item, err));
    TRY(claim_name(builder, index, err));
    if (descriptor_validate(d, err) != 0)
        TRY(damage(builder, index, index, err));
    if (parent && composite_add(&parent->check, d, err) != 0)
        TRY(damage(builder, index, parent->index, err));

    if (head) {
        TRY(push(builder, index, err));
        builder->depth++;
    } else {
        settle(builder, volume_item(builder->volume, index));
    }
    return close_composites(builder, false, err);
}

int builder_add_descriptor(struct builder *builder, const struct descriptor *d, struct span name,
                           uint64_t data_offset, struct error *err)
{
    AUTO_BYTES struct bytes encoded = {0};
    TRY(descriptor_encode(d, &encoded, err));
    return builder_add(builder, &(struct new_item){bytes_span(&encoded), name, data_offset, 0},
                       err);
}

int builder_skip(struct builder *builder, struct error *err)
{
    TRY(builder_tolerate(builder, err));
    next_position(builder);
    return close_composites(builder, false, err);
}

int builder_open_folder(struct builder *builder, struct span name, struct error *err)
{
    AUTO_BYTES struct bytes head = {0};
    struct descriptor *d = &builder->descriptor;
    uint32_t index = builder->count;
    TRY(builder_finish(builder, err));
    REQUIRE(name.size && LIST_COUNT(struct open_item, &builder->open) < DEFAULT_MAX_DEPTH, err,
            "a folder has no name, or lies deeper than %d levels", DEFAULT_MAX_DEPTH);
    descriptor_init(d, DTYPE_UINT8, LAYOUT_COMPOSITE, 0, NULL);
    d->composite.rule = RULE_GROUP;
    TRY(descriptor_encode(d, &head, err));
    TRY(store(builder, &(struct new_item){.descriptor = bytes_span(&head), .name = name}, err));
    volume_item(builder->volume, index)->flags |= ITEM_FOLDER;
    TRY(claim_name(builder, index, err));
    return push(builder, index, err);
}

int builder_close_folder(struct builder *builder, struct error *err)
{
    TRY(builder_finish(builder, err));
    REQUIRE(builder->open.size, err, "there is no folder to close");
    pop(builder);
    return 0;
}

int builder_finish(struct builder *builder, struct error *err)
{
    return close_composites(builder, true, err);
}

void builder_abandon(struct builder *builder)
{
    if (builder->count > builder->volume->count)
        builder->top_level = volume_item(builder->volume, builder->volume->count)->position;
    builder->count = builder->volume->count;
    builder->depth = 0;
    bytes_free(&builder->open);
}
