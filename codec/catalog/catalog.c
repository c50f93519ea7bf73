#include "codec/catalog/catalog.h"

#include <assert.h>

int catalog_new(struct catalog **out, struct error *err)
{
    NEW(*out, 1, err);
    pthread_mutex_init(&(*out)->mutex, NULL);
    (*out)->seed = hash_seed();
    return 0;
}

void catalog_free(struct catalog *catalog)
{
    if (!catalog)
        return;
    if (catalog->feed && catalog->feed->close)
        catalog->feed->close(catalog->feed);
    source_close(catalog->source);
    for (size_t i = 0; i < COUNT_OF(catalog->chunks) && catalog->chunks[i]; i++)
        free(catalog->chunks[i]);
    table_free(&catalog->names);
    arena_free(&catalog->arena);
    free(catalog);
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

struct span catalog_kv(struct catalog *catalog)
{
    LOCK(&catalog->mutex);
    return catalog->kv;
}

uint32_t catalog_scope(const struct catalog *catalog, uint32_t parent)
{
    while (parent != CATALOG_ROOT && !(catalog_item(catalog, parent)->flags & ITEM_FOLDER))
        parent = catalog_item(catalog, parent)->parent;
    return parent;
}

static uint64_t name_hash(const struct catalog *catalog, uint32_t scope, struct span name)
{
    return hash_span(catalog->seed + scope, name);
}

bool catalog_find_name_below(struct catalog *catalog, uint32_t scope, struct span name,
                             uint32_t limit, uint32_t *index)
{
    struct table_search search = {name_hash(catalog, scope, name), 0};
    LOCK(&catalog->mutex);
    while (table_next(&catalog->names, &search, index)) {
        const struct item *item = *index < limit ? catalog_item(catalog, *index) : NULL;
        if (item && span_equal(item_name(item), name) &&
            catalog_scope(catalog, item->parent) == scope)
            return true;
    }
    return false;
}

bool catalog_find_name(struct catalog *catalog, uint32_t scope, struct span name, uint32_t *index)
{
    return catalog_find_name_below(catalog, scope, name, catalog->count, index);
}

int catalog_register_name(struct catalog *catalog, uint32_t index, struct error *err)
{
    const struct item *item = catalog_item(catalog, index);
    uint64_t hash = name_hash(catalog, catalog_scope(catalog, item->parent), item_name(item));
    LOCK(&catalog->mutex);
    return table_add(&catalog->names, hash, index, err);
}

/* A binary search of the parent's range, which saves every composite a list of its members. */
bool catalog_find_position(const struct catalog *catalog, uint32_t parent, uint64_t position,
                           uint32_t *index)
{
    uint32_t low = parent + 1;
    uint32_t high = catalog_end(catalog, parent);
    while (low < high) {
        *index = low + (high - low) / 2;
        while (catalog_item(catalog, *index)->parent != parent)
            *index = catalog_item(catalog, *index)->parent;
        const struct item *member = catalog_item(catalog, *index);
        if (member->position == position)
            return true;
        if (member->position < position)
            low = member->end;
        else
            high = *index;
    }
    return false;
}

void catalog_key(const struct catalog *catalog, uint32_t index, struct bytes *out)
{
    const struct item *item = catalog_item(catalog, index);
    uint32_t outer = item->name_size ? catalog_scope(catalog, item->parent) : item->parent;
    if (outer != CATALOG_ROOT) {
        catalog_key(catalog, outer, out);
        bytes_fill(out, '/', 1);
    }
    if (item->name_size)
        bytes_put(out, item_name(item));
    else
        bytes_printf(out, "%06u", item->position);
}

bool catalog_find_key(struct catalog *catalog, struct span key, uint32_t *index)
{
    if (catalog->format == FORMAT_CONTAINER)
        return catalog_find_name(catalog, CATALOG_ROOT, key, index);
    *index = CATALOG_ROOT;
    if (span_ends_with(key, "/"))
        return false;
    while (key.size) {
        struct span part = span_split(&key, '/');
        uint64_t position;
        bool canonical = part.size == 6 || (part.size > 6 && part.data[0] != '0');
        if (!canonical || !parse_number(part, 10, &position) ||
            !catalog_find_position(catalog, *index, position, index))
            return false;
    }
    return *index != CATALOG_ROOT;
}

int catalog_blame(const struct catalog *catalog, uint32_t index, struct error *err)
{
    AUTO_BYTES struct bytes key = {0};
    char printable[200];
    catalog_key(catalog, index, &key);
    text_printable(printable, sizeof printable, bytes_span(&key));
    return fail_within(err, "item %s", printable);
}
