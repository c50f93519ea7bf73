#include "codec/volume/kv.h"

#include "codec/base/hash.h"

struct span kv_take_value(struct cursor *values, uint8_t type)
{
    if (type == KV_STRING || type == KV_BYTES)
        return cursor_counted(values, 4);
    return cursor_take(values, type == KV_BOOL ? 1 : 8);
}

struct span kv_content(const struct kv_entry *entry)
{
    return kv_take_value(&(struct cursor){entry->values, false}, entry->type);
}

struct cursor kv_begin(struct span section)
{
    struct cursor entries = {section, false};
    cursor_take(&entries, 4);
    return entries;
}

bool kv_next(struct cursor *entries, struct kv_entry *entry)
{
    entry->key = cursor_counted(entries, 2);
    entry->encoded = entries->rest;
    entry->type = (uint8_t)cursor_number(entries, 1);
    entry->is_array = entry->type == KV_ARRAY;
    entry->count = 1;
    if (entry->is_array) {
        entry->type = (uint8_t)cursor_number(entries, 1);
        entry->count = (uint32_t)cursor_number(entries, 4);
    }
    entry->values = entries->rest;
    for (uint32_t i = 0; i < entry->count && !entries->overrun; i++)
        kv_take_value(entries, entry->type);
    entry->values.size -= entries->rest.size;
    entry->encoded.size -= entries->rest.size;
    return !entries->overrun;
}

bool kv_find(struct span section, const char *key, struct kv_entry *entry)
{
    for (struct cursor entries = kv_begin(section); kv_next(&entries, entry);)
        if (span_is(entry->key, key))
            return true;
    return false;
}

bool kv_number(const struct kv_entry *entry, uint64_t *out)
{
    if (entry->is_array || (entry->type != KV_INT64 && entry->type != KV_UINT64))
        return false;
    *out = load_le(entry->values.data, 8);
    return entry->type == KV_UINT64 || *out <= INT64_MAX;
}

static int validate_values(const struct kv_entry *entry, struct error *err)
{
    struct cursor values = {entry->values, false};
    for (uint32_t i = 0; i < entry->count; i++) {
        struct span value = kv_take_value(&values, entry->type);
        REQUIRE(entry->type != KV_STRING || utf8_valid(value), err, "a string is not UTF-8");
        REQUIRE(entry->type != KV_BOOL || value.data[0] <= 1, err, "a boolean is neither 0 nor 1");
    }
    return 0;
}

/* `seen` holds the offsets of the earlier keys in the section. */
static int claim_key(struct span section, struct span key, uint64_t seed, struct table *seen,
                     struct error *err)
{
    struct table_search search = {hash_span(seed, key), 0};
    REQUIRE(key.size && utf8_valid(key), err, "a key must be UTF-8 and not empty");
    for (uint32_t at; table_next(seen, &search, &at);)
        REQUIRE(!span_equal(key, span_at(section.data + at, load_le(section.data + at - 2, 2))),
                err, "the key is there twice");
    return table_add(seen, search.hash, (uint32_t)(key.data - section.data), err);
}

int kv_validate(struct span section, struct error *err)
{
    AUTO_TABLE struct table seen = {0};
    struct cursor entries = {section, false};
    uint64_t seed = hash_seed();
    for (uint64_t left = cursor_number(&entries, 4); left; left--) {
        struct kv_entry entry;
        bool whole = kv_next(&entries, &entry);
        REQUIRE((entry.type >= KV_STRING && entry.type < KV_ARRAY) || (!whole && !entry.type), err,
                "KV entry '%.*s' has the unknown value tag 0x%02X", SPAN_FORMAT(entry.key),
                entry.type);
        REQUIRE(whole, err, "the KV section ends inside an entry");
        if (claim_key(section, entry.key, seed, &seen, err) || validate_values(&entry, err))
            return fail_within(err, "KV entry '%.*s'", SPAN_FORMAT(entry.key));
    }
    REQUIRE(!entries.overrun && !entries.rest.size, err,
            "the KV section's length does not match its entries");
    return 0;
}

bool kv_is_own(const struct kv_entry *entry)
{
    struct span key = entry->key;
    return span_skip(&key, KV_OWN_PREFIX);
}

bool kv_is_attachment(const struct kv_entry *entry, struct span *path)
{
    *path = entry->key;
    return entry->type == KV_BYTES && !entry->is_array && span_skip(path, KV_FILE_PREFIX);
}

void kv_put_tag(struct bytes *out, uint8_t type, bool is_array, uint64_t count)
{
    bytes_fill(out, KV_ARRAY, is_array);
    bytes_number(out, type, 1);
    bytes_number(out, count, is_array ? 4 : 0);
}

void kv_list_free(struct kv_list *list)
{
    bytes_free(&list->section);
    json_decref(list->places);
}

int kv_list_add(struct kv_list *list, struct span key, struct span value, struct error *err)
{
    REQUIRE(key.size && key.size <= UINT16_MAX && utf8_valid(key), err,
            "a metadata key must be 1 to 65535 bytes of UTF-8, unlike '%.*s'", SPAN_FORMAT(key));
    if (json_find(list->places, key))
        return 0;
    if (!list->section.size) {
        list->places = json_object();
        bytes_number(&list->section, 0, 4);
    }
    TRY(json_put_span(list->places, key, json_from_u64(list->section.size), err));
    bytes_counted(&list->section, key, 2);
    bytes_put(&list->section, value);
    TRY(bytes_check(&list->section, err));
    REQUIRE(list->section.size <= MAX_KV_SIZE, err, "the metadata is over the limit of 256 MiB");
    store_le(list->section.data, json_object_size(list->places), 4);
    return 0;
}

int kv_list_add_content(struct kv_list *list, struct span key, uint8_t type, struct span content,
                        struct error *err)
{
    AUTO_BYTES struct bytes value = {0};
    bytes_number(&value, type, 1);
    bytes_counted(&value, content, 4);
    TRY(bytes_check(&value, err));
    return kv_list_add(list, key, bytes_span(&value), err);
}

int kv_list_add_array(struct kv_list *list, struct span key, uint8_t type, uint32_t count,
                      struct span values, struct error *err)
{
    AUTO_BYTES struct bytes value = {0};
    kv_put_tag(&value, type, true, count);
    bytes_put(&value, values);
    TRY(bytes_check(&value, err));
    return kv_list_add(list, key, bytes_span(&value), err);
}

int kv_list_add_section(struct kv_list *list, struct span section, struct error *err)
{
    struct kv_entry entry;
    for (struct cursor entries = kv_begin(section); kv_next(&entries, &entry);)
        if (!kv_is_own(&entry))
            TRY(kv_list_add(list, entry.key, entry.encoded, err));
    return 0;
}

bool kv_list_contradicts(const struct kv_list *list, const struct kv_entry *entry)
{
    struct cursor entries = {bytes_span(&list->section), false};
    struct kv_entry first;
    const json_t *place = json_find(list->places, entry->key);
    cursor_take(&entries, (size_t)json_integer_value(place));
    return place && kv_next(&entries, &first) && !span_equal(first.encoded, entry->encoded);
}
