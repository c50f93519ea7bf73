#include "codec/base/json.h"

#include <math.h>
#include <openssl/evp.h>

#include "codec/base/io.h"

#define MAX_JSON_FILE GIB
#define PLAIN_NAN UINT64_C(0x7FF8000000000000)

json_t *json_from_u64(uint64_t value)
{
    return value <= INT64_MAX ? json_integer((json_int_t)value) : json_sprintf("%" PRIu64, value);
}

json_t *json_from_double(double value)
{
    uint64_t bits = load_le(&value, 8);
    if (isnan(value))
        return bits == PLAIN_NAN ? json_string("NaN") : json_sprintf("NaN:%016" PRIx64, bits);
    if (isinf(value))
        return json_string(value < 0 ? "-Infinity" : "Infinity");
    return json_real(value);
}

json_t *json_from_text(struct span text)
{
    if (utf8_valid(text))
        return json_stringn_nocheck(text.size ? (const char *)text.data : "", text.size);
    AUTO_BYTES struct bytes mended = {0};
    for (size_t at = 0; at < text.size;) {
        size_t length = utf8_length(span_at(text.data + at, text.size - at));
        bytes_put(&mended, length ? span_at(text.data + at, length) : span_of("\xEF\xBF\xBD"));
        at += length ? length : 1;
    }
    return mended.failed ? NULL : json_stringn_nocheck((const char *)mended.data, mended.size);
}

json_t *json_from_base64(struct span data)
{
    AUTO(free) uint8_t *text = data.size < GIB ? malloc(data.size / 3 * 4 + 5) : NULL;
    if (!text)
        return NULL;
    int size = EVP_EncodeBlock(text, data.data, (int)data.size);
    return json_stringn_nocheck((const char *)text, (size_t)size);
}

struct span json_span(const json_t *json)
{
    return span_at(json_string_value(json), json_string_length(json));
}

bool json_to_i64(const json_t *json, int64_t *value)
{
    /* Some editors and tools write 8 as 8.0. */
    double real = json_real_value(json);
    if (json_is_real(json) && fabs(real) <= 0x1p53 && real == trunc(real)) {
        *value = (int64_t)real;
        return true;
    }
    *value = json_integer_value(json);
    return json_is_integer(json);
}

bool json_to_u64(const json_t *json, uint64_t *value)
{
    int64_t small;
    if (json_is_string(json))
        return parse_number(json_span(json), 10, value);
    bool whole = json_to_i64(json, &small);
    *value = (uint64_t)small;
    return whole && small >= 0;
}

bool json_to_double(const json_t *json, double *value)
{
    struct span text = json_span(json);
    uint64_t bits = PLAIN_NAN;
    if (json_is_number(json))
        *value = json_number_value(json);
    else if (span_is(text, "Infinity") || span_is(text, "-Infinity"))
        *value = text.data[0] == '-' ? -HUGE_VAL : HUGE_VAL;
    else if (span_is(text, "NaN") || (span_skip(&text, "NaN:") && parse_number(text, 16, &bits)))
        store_le(value, bits, 8);
    else
        return false;
    return true;
}

bool json_to_base64(const json_t *json, struct bytes *out)
{
    struct span text = json_span(json);
    if (!json_is_string(json) || text.size % 4 || text.size > INT_MAX)
        return false;
    size_t size = text.size / 4 * 3;
    uint8_t *room = bytes_grow(out, size);
    if (!room || EVP_DecodeBlock(room, text.data, (int)text.size) != (int)size)
        return false;
    out->size -= (size_t)span_ends_with(text, "=") + span_ends_with(text, "==");
    return true;
}

json_t *json_find(const json_t *object, struct span key)
{
    return json_object_getn(object, (const char *)key.data, key.size);
}

int json_put_span(json_t *object, struct span key, json_t *value, struct error *err)
{
    return json_object_setn_new_nocheck(object, (const char *)key.data, key.size, value)
               ? fail_memory(err)
               : 0;
}

int json_put(json_t *object, const char *key, json_t *value, struct error *err)
{
    return json_put_span(object, span_of(key), value, err);
}

int json_put_name(json_t **object, const char *key, json_t *value, struct error *err)
{
    if (!*object)
        *object = json_object();
    return json_put(*object, key, value, err);
}

int json_push(json_t *array, json_t *value, struct error *err)
{
    return json_array_append_new(array, value) ? fail_memory(err) : 0;
}

static void new_line(struct bytes *out, size_t depth)
{
    bytes_fill(out, '\n', 1);
    bytes_fill(out, ' ', 2 * depth);
}

/* The length of the string, empty container or single character that starts `text`. */
static size_t token_size(const char *text)
{
    size_t size = 1;
    if (*text != '"')
        return (*text == '[' && text[1] == ']') || (*text == '{' && text[1] == '}') ? 2 : 1;
    while (text[size] != '"')
        size += text[size] == '\\' ? 2 : 1;
    return size + 1;
}

/* Lays compact JSON out in lines. jansson's own indentation gives each dimension of a shape one. */
static void indent(const char *text, struct bytes *out)
{
    bool one_line = false;
    for (size_t depth = 0, size; *text; text += size) {
        size = token_size(text);
        if (*text == ']' || *text == '}') {
            depth--;
            if (!one_line)
                new_line(out, depth);
            one_line = false;
        }
        bytes_put(out, span_at(text, size));
        bool opens = size == 1 && (*text == '[' || *text == '{');
        if (opens) {
            depth++;
            one_line = *text == '[' && !strchr("{[\"", text[1]);
        }
        if (*text == ':' || (*text == ',' && one_line))
            bytes_fill(out, ' ', 1);
        else if (*text == ',' || (opens && !one_line))
            new_line(out, depth);
    }
}

static int append_piece(const char *text, size_t size, void *out)
{
    bytes_put(out, span_at(text, size));
    return 0;
}

int json_write(const json_t *json, bool indented, struct bytes *out, struct error *err)
{
    AUTO_BYTES struct bytes compact = {0};
    if (!json || json_dump_callback(json, append_piece, indented ? &compact : out, JSON_COMPACT))
        return fail_memory(err);
    if (indented) {
        bytes_fill(&compact, '\0', 1);
        TRY(bytes_check(&compact, err));
        indent((const char *)compact.data, out);
    }
    bytes_fill(out, '\n', 1);
    return bytes_check(out, err);
}

int json_parse(struct span text, json_t **out, struct error *err)
{
    json_error_t problem;
    span_skip(&text, "\xEF\xBB\xBF");
    REQUIRE(!span_skip(&text, "\xFF\xFE") && !span_skip(&text, "\xFE\xFF"), err,
            "this is UTF-16; save it as UTF-8");
    *out = json_loadb(text.size ? (const char *)text.data : "", text.size,
                      JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &problem);
    REQUIRE(*out, err, "not valid JSON at line %d, column %d: %s", problem.line, problem.column,
            problem.text);
    return 0;
}

int json_parse_file(const char *path, json_t **out, struct error *err)
{
    AUTO_BYTES struct bytes text = {0};
    TRY(read_file(path, MAX_JSON_FILE, &text, err));
    return json_parse(bytes_span(&text), out, err) ? fail_within(err, "%s", path) : 0;
}
