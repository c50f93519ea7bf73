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
