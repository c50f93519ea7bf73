/* Finds items by name, position or key, and spells their keys. */
#include "codec/volume/volume.h"

uint32_t volume_scope(const struct volume *volume, uint32_t parent)
{
    while (parent != VOLUME_ROOT && !(volume_item(volume, parent)->flags & ITEM_FOLDER))
        parent = volume_item(volume, parent)->parent;
    return parent;
}

static uint64_t name_hash(const struct volume *volume, uint32_t scope, struct span name)
{
    return hash_span(volume->seed + scope, name);
}

bool volume_find_name_below(struct volume *volume, uint32_t scope, struct span name, uint32_t limit,
                            uint32_t *index)
{
    struct table_search search = {name_hash(volume, scope, name), 0};
    LOCK(&volume->mutex);
    while (table_next(&volume->names, &search, index)) {
        const struct item *item = *index < limit ? volume_item(volume, *index) : NULL;
        if (item && span_equal(item_name(item), name) &&
            volume_scope(volume, item->parent) == scope)
            return true;
    }
    return false;
}

bool volume_find_name(struct volume *volume, uint32_t scope, struct span name, uint32_t *index)
{
    return volume_find_name_below(volume, scope, name, volume->count, index);
}

int volume_register_name(struct volume *volume, uint32_t index, struct error *err)
{
    const struct item *item = volume_item(volume, index);
    uint64_t hash = name_hash(volume, volume_scope(volume, item->parent), item_name(item));
    LOCK(&volume->mutex);
    return table_add(&volume->names, hash, index, err);
}

/* A binary search of the parent's range, which saves every composite a list of its members. */
bool volume_find_position(const struct volume *volume, uint32_t parent, uint64_t position,
                          uint32_t *index)
{
    uint32_t low = parent + 1;
    uint32_t high = volume_end(volume, parent);
    while (low < high) {
        *index = low + (high - low) / 2;
        while (volume_item(volume, *index)->parent != parent)
            *index = volume_item(volume, *index)->parent;
        const struct item *member = volume_item(volume, *index);
        if (member->position == position)
            return true;
        if (member->position < position)
            low = member->end;
        else
            high = *index;
    }
    return false;
}

void volume_key(const struct volume *volume, uint32_t index, struct bytes *out)
{
    const struct item *item = volume_item(volume, index);
    uint32_t outer = item->name_size ? volume_scope(volume, item->parent) : item->parent;
    if (outer != VOLUME_ROOT) {
        volume_key(volume, outer, out);
        bytes_fill(out, '/', 1);
    }
    if (item->name_size)
        bytes_put(out, item_name(item));
    else
        bytes_printf(out, "%06u", item->position);
}

bool volume_find_key(struct volume *volume, struct span key, uint32_t *index)
{
    if (volume_find_name(volume, VOLUME_ROOT, key, index))
        return true;
    *index = VOLUME_ROOT;
    if (span_ends_with(key, "/"))
        return false;
    while (key.size) {
        struct span part = span_split(&key, '/');
        uint64_t position;
        bool canonical = part.size == 6 || (part.size > 6 && part.data[0] != '0');
        if (!canonical || !parse_number(part, 10, &position) ||
            !volume_find_position(volume, *index, position, index))
            return false;
    }
    return *index != VOLUME_ROOT && !volume_item(volume, *index)->name_size;
}

struct printable_key volume_printable_key(const struct volume *volume, uint32_t index)
{
    AUTO_BYTES struct bytes key = {0};
    struct printable_key out;
    volume_key(volume, index, &key);
    text_printable(out.text, sizeof out.text, bytes_span(&key));
    return out;
}

static void drop_blame(const char *name, struct error *err)
{
    struct span rest = span_of(err->text);
    if (span_skip(&rest, "item ") && span_skip(&rest, name) && span_skip(&rest, ": "))
        memmove(err->text, rest.data, rest.size + 1);
}

/* The error may name the item already: by its key, or as a checksum knows it, by its name. */
int volume_blame(const struct volume *volume, uint32_t index, struct error *err)
{
    char printable[200];
    text_printable(printable, sizeof printable, item_name(volume_item(volume, index)));
    drop_blame(printable, err);
    text_printable(printable, sizeof printable, span_of(volume_printable_key(volume, index).text));
    drop_blame(printable, err);
    return fail_within(err, "item %s", printable);
}
