#include "codec/volume/builder.h"

#include "codec/format/gguf_types.h"
#include "codec/format/layout.h"

enum { MOST_DOTS = 16 };

struct open_item {
    uint32_t index;
    uint32_t members;
    bool is_copy;                 /* Its members were checked in another volume. */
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

int builder_new_volume(struct read_rules rules, struct volume **volume, struct builder **out,
                       struct error *err)
{
    TRY(volume_new(volume, err));
    return builder_new(*volume, rules, out, err);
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

static uint32_t *next_position(struct builder *builder)
{
    struct open_item *parent = innermost(builder);
    return parent ? &parent->members : &builder->top_level;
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
    return volume_note_damage(builder->volume, err->text, err);
}

/* `err` holds the rule that `culprit` breaks, by which `victim` is damaged. */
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
    for (struct open_item *open; (open = open_composite(builder)) && !open->is_copy &&
                                 (all || open->members == open->check.expected);) {
        if (composite_end(&open->check, err) != 0)
            TRY(damage(builder, open->index, open->index, err));
        pop(builder);
    }
    return 0;
}

static bool has_no_values(const struct descriptor *d)
{
    bool is_group = d->layout == LAYOUT_COMPOSITE && d->composite.rule == RULE_GROUP;
    struct gguf_type gguf;
    if (gguf_layout_of(d, &gguf))
        return !gguf.has_values || descriptor_is_dynamic(d);
    return is_group || !descriptor_type(d) || tag_is_private(d->layout) ||
           d->type == DTYPE_FLOAT128 || descriptor_is_dynamic(d);
}

/* Gives `item` its place, and a copy of its descriptor and name. */
static int store(struct builder *builder, struct item item, struct span name, struct error *err)
{
    struct volume *volume = builder->volume;
    const struct open_item *parent = innermost(builder);
    struct chunk_place place = chunk_of(builder->count);
    REQUIRE(builder->count < MAX_ITEMS, err, "there are more items than the limit of %d",
            MAX_ITEMS);
    REQUIRE(name.size <= MAX_NAME_SIZE, err, "a name is longer than the limit of %d bytes",
            MAX_NAME_SIZE);
    if (!volume->chunks[place.chunk])
        NEW_RAW(volume->chunks[place.chunk], place.size, err);
    uint8_t *bytes = arena_take(&volume->arena, item.descriptor_size + name.size);
    if (!bytes)
        return fail_memory(err);
    memcpy(bytes, item.bytes, item.descriptor_size);
    if (name.size)
        memcpy(bytes + item.descriptor_size, name.data, name.size);

    item.bytes = bytes;
    item.name_size = (uint16_t)name.size;
    item.parent = parent ? parent->index : VOLUME_ROOT;
    item.position = (*next_position(builder))++;
    item.end = builder->count + 1;
    *volume_item(volume, builder->count++) = item;
    return 0;
}

static struct item item_of(const struct new_item *new, const struct descriptor *d)
{
    return (struct item){
        .bytes = new->descriptor.data,
        .data_offset = new->data_offset,
        .source = new->source,
        .descriptor_size = (uint32_t) new->descriptor.size,
        .table_offset = d->table_offset,
        .buffer_count = d->buffer_count,
        .flags = (d->layout == LAYOUT_COMPOSITE ? ITEM_COMPOSITE : 0) |
                 (has_no_values(d) ? ITEM_OPAQUE : 0),
        .alignment_bits = new->alignment_bits,
    };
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
    open->is_copy = false;
    composite_begin(&open->check, &builder->descriptor, builder->volume->seed);
    return 0;
}

int builder_add(struct builder *builder, const struct new_item *item, struct error *err)
{
    struct descriptor *d = &builder->descriptor;
    struct open_item *parent = open_composite(builder);
    uint32_t index = builder->count;
    if (!item->decoded)
        TRY(descriptor_decode(item->descriptor, d, err));
    bool head = d->layout == LAYOUT_COMPOSITE;
    REQUIRE(!head || builder->depth < builder->rules.max_depth, err,
            "composites nest deeper than the limit of %" PRIu64 " (max_depth)",
            builder->rules.max_depth);
    TRY(store(builder, item_of(item, d), item->name, err));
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

int builder_add_descriptor(struct builder *builder, const struct descriptor *d,
                           struct new_item item, struct error *err)
{
    AUTO_BYTES struct bytes encoded = {0};
    TRY(descriptor_encode(d, &encoded, err));
    item.descriptor = bytes_span(&encoded);
    return builder_add(builder, &item, err);
}

int builder_copy(struct builder *builder, const struct item *item, struct span name,
                 uint32_t source, struct error *err)
{
    struct open_item *parent = open_composite(builder);
    struct item copy = *item;
    uint32_t index = builder->count;
    bool joins = parent && !parent->is_copy;
    copy.source = source;
    copy.flags &= (uint8_t)~ITEM_KEPT;
    if (joins || item->flags & ITEM_COMPOSITE)
        item_decode(item, &builder->descriptor);
    /* An unnamed item goes by its position, also after one that could not be framed. */
    if (!name.size && !joins && item->position > *next_position(builder))
        *next_position(builder) = item->position;
    TRY(store(builder, copy, name, err));
    TRY(claim_name(builder, index, err));
    if (joins && composite_add(&parent->check, &builder->descriptor, err) != 0)
        TRY(damage(builder, index, parent->index, err));
    if (!(item->flags & ITEM_COMPOSITE)) {
        settle(builder, volume_item(builder->volume, index));
        return close_composites(builder, false, err);
    }
    TRY(push(builder, index, err));
    innermost(builder)->is_copy = true;
    builder->depth++;
    return 0;
}

int builder_end_copy(struct builder *builder, struct error *err)
{
    pop(builder);
    return close_composites(builder, false, err);
}

int builder_skip(struct builder *builder, struct error *err)
{
    TRY(builder_tolerate(builder, err));
    ++*next_position(builder);
    return close_composites(builder, false, err);
}

bool builder_has_name(const struct builder *builder, struct span name)
{
    uint32_t position;
    uint32_t scope = volume_scope(builder->volume, builder_next_place(builder, &position));
    return volume_find_name_below(builder->volume, scope, name, builder->count, &position);
}

int builder_open_folder(struct builder *builder, struct span name, struct error *err)
{
    AUTO_BYTES struct bytes head = {0};
    AUTO_BYTES struct bytes own = {0};
    struct descriptor *d = &builder->descriptor;
    uint32_t index = builder->count;
    TRY(builder_finish(builder, err));
    REQUIRE(name.size && LIST_COUNT(struct open_item, &builder->open) < DEFAULT_MAX_DEPTH, err,
            "a folder has no name, or lies deeper than %d levels", DEFAULT_MAX_DEPTH);
    bytes_put(&own, name);
    for (int dots = 0; dots < MOST_DOTS && builder_has_name(builder, bytes_span(&own)); dots++)
        bytes_fill(&own, '.', 1);
    TRY(bytes_check(&own, err));
    descriptor_init(d, DTYPE_UINT8, LAYOUT_COMPOSITE, 0, NULL);
    d->composite.rule = RULE_GROUP;
    TRY(descriptor_encode(d, &head, err));
    struct item folder = item_of(&(struct new_item){.descriptor = bytes_span(&head)}, d);
    folder.flags |= ITEM_FOLDER;
    TRY(store(builder, folder, bytes_span(&own), err));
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
