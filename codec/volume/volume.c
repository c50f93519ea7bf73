#include "codec/volume/volume.h"

#include <assert.h>

int volume_new(struct volume **out, struct error *err)
{
    NEW(*out, 1, err);
    pthread_mutex_init(&(*out)->mutex, NULL);
    (*out)->seed = hash_seed();
    return 0;
}

void volume_free(struct volume *volume)
{
    if (!volume)
        return;
    if (volume->feed && volume->feed->close)
        volume->feed->close(volume->feed);
    source_close(volume->source);
    for (size_t i = 0; i < COUNT_OF(volume->chunks) && volume->chunks[i]; i++)
        free(volume->chunks[i]);
    table_free(&volume->names);
    arena_free(&volume->arena);
    free(volume);
}

static uint64_t buffer_size(const struct item *item, unsigned buffer)
{
    return load_le(item->bytes + item->table_offset + (size_t)buffer * HANDLE_SIZE, 8);
}

struct extent item_buffer(const struct item *item, unsigned buffer)
{
    uint64_t offset = item->data_offset;
    for (unsigned i = 0; i < buffer; i++)
        offset =
            round_up(size_add(offset, buffer_size(item, i)), (uint64_t)1 << item->alignment_bits);
    uint64_t size = buffer_size(item, buffer);
    return (struct extent){size ? offset : 0, size}; /* Writers disagree on where nothing lies. */
}

uint64_t item_data_size(const struct item *item)
{
    uint64_t size = 0;
    for (unsigned i = 0; i < item->buffer_count; i++)
        size = size_add(size, buffer_size(item, i));
    return size;
}

void item_decode(const struct item *item, struct descriptor *d)
{
    struct error err;
    int result = descriptor_decode(item_descriptor(item), d, &err);
    assert(result == 0);
    (void)result;
}

struct span volume_kv(struct volume *volume)
{
    LOCK(&volume->mutex);
    return volume->kv;
}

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
    if (volume->format == FORMAT_CONTAINER)
        return volume_find_name(volume, VOLUME_ROOT, key, index);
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
    return *index != VOLUME_ROOT;
}

int volume_blame(const struct volume *volume, uint32_t index, struct error *err)
{
    AUTO_BYTES struct bytes key = {0};
    char printable[200];
    volume_key(volume, index, &key);
    text_printable(printable, sizeof printable, bytes_span(&key));
    return fail_within(err, "item %s", printable);
}
