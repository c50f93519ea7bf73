#include "codec/foreign/kv_json.h"

static const char *const type_names[] = {
    [KV_STRING] = "string",   [KV_INT64] = "int64", [KV_UINT64] = "uint64",
    [KV_FLOAT64] = "float64", [KV_BOOL] = "bool",   [KV_BYTES] = "bytes",
};

static json_t *scalar_json(uint8_t type, struct span value)
{
    double real;
    switch (type) {
    case KV_STRING:
        return json_from_text(value);
    case KV_INT64:
        return json_integer((json_int_t)load_le(value.data, 8));
    case KV_UINT64:
        return json_from_u64(load_le(value.data, 8));
    case KV_FLOAT64:
        memcpy(&real, value.data, 8);
        return json_from_double(real);
    case KV_BOOL:
        return json_boolean(value.data[0]);
    default:
        return json_pack("{so}", "base64", json_from_base64(value));
    }
}

static json_t *entry_json(const struct kv_entry *entry)
{
    struct cursor values = {entry->values, false};
    if (!entry->is_array)
        return scalar_json(entry->type, kv_content(entry));
    AUTO(json_decref) json_t *array = json_array();
    for (uint32_t i = 0; i < entry->count; i++)
        if (json_array_append_new(array,
                                  scalar_json(entry->type, kv_take_value(&values, entry->type))))
            return NULL;
    return TAKE(array);
}

int kv_render(struct span section, json_t *object, struct error *err)
{
    TRY(json_put(object, "kv", json_object(), err));
    TRY(json_put(object, "kv_types", json_object(), err));
    json_t *values = json_object_get(object, "kv");
    json_t *types = json_object_get(object, "kv_types");
    struct kv_entry entry;
    for (struct cursor entries = kv_begin(section); kv_next(&entries, &entry);) {
        if (kv_is_own(&entry))
            continue;
        TRY(json_put_span(values, entry.key, entry_json(&entry), err));
        TRY(json_put_span(types, entry.key,
                          json_sprintf("%s%s", type_names[entry.type], entry.is_array ? "[]" : ""),
                          err));
    }
    return 0;
}

static uint8_t suggested_type(const json_t *value)
{
    if (json_is_array(value)) {
        for (size_t i = 0; i < json_array_size(value); i++)
            if (json_is_real(json_array_get(value, i)))
                return KV_FLOAT64;
        value = json_array_get(value, 0);
    }
    if (json_is_number(value))
        return json_is_real(value) ? KV_FLOAT64 : KV_INT64;
    return json_is_boolean(value) ? KV_BOOL : json_is_object(value) ? KV_BYTES : KV_STRING;
}

static bool put_scalar(uint8_t type, const json_t *value, struct bytes *out)
{
    AUTO_BYTES struct bytes data = {0};
    union {
        int64_t i;
        uint64_t u;
        double f;
    } number = {0};
    bool good;
    switch (type) {
    case KV_STRING:
        bytes_counted(out, json_span(value), 4);
        return json_is_string(value);
    case KV_BOOL:
        bytes_number(out, json_is_true(value), 1);
        return json_is_boolean(value);
    case KV_BYTES:
        good = json_to_base64(json_object_get(value, "base64"), &data);
        bytes_counted(out, bytes_span(&data), 4);
        return good;
    default:
        good = type == KV_INT64    ? json_to_i64(value, &number.i)
               : type == KV_UINT64 ? json_to_u64(value, &number.u)
                                   : json_to_double(value, &number.f);
        bytes_number(out, number.u, 8);
        return good;
    }
}

int kv_import_value(const json_t *value, const json_t *type, struct bytes *out, struct error *err)
{
    struct span name = json_span(type);
    uint8_t tag = type ? KV_STRING : suggested_type(value);
    name.size -= span_ends_with(name, "[]") ? 2 : 0;
    while (type && tag < KV_ARRAY && !span_is(name, type_names[tag]))
        tag++;
    REQUIRE(tag < KV_ARRAY, err, "its entry in kv_types is not a type");

    bool is_array = json_is_array(value);
    kv_put_tag(out, tag, is_array, json_array_size(value));
    for (size_t i = 0; i < (is_array ? json_array_size(value) : 1); i++)
        REQUIRE(put_scalar(tag, is_array ? json_array_get(value, i) : value, out), err,
                "its value is not of type %s", type_names[tag]);
    return bytes_check(out, err);
}
