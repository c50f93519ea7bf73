#include <stdarg.h>
#include <stdio.h>

#include "codec/foreign/sidecar.h"
#include "codec/format/layout.h"
#include "codec/format/quantization.h"
#include "codec/format/sections.h"

/* Keys are taken out of a shallow copy of each object, so what is left over is a mistake. */
struct importer {
    struct fields fields;
    struct {
        json_t *left;
        char path[200];
    } open[MAX_TILE_LEVELS + 3];
    size_t depth;
    struct arena *arena;
    struct error *err;
    bool failed;
};

PRINTF_LIKE(3) static void complain(struct importer *im, const char *key, const char *format, ...)
{
    char problem[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    if (!im->failed)
        error_set(im->err, EBADMSG, "key \"%s%s\" %s", im->open[im->depth].path, key, problem);
    im->failed = true;
}

/* The value stays alive in the caller's document. */
static json_t *take(struct importer *im, const char *key)
{
    json_t *value = json_object_get(im->open[im->depth].left, key);
    json_object_del(im->open[im->depth].left, key);
    return value;
}

static bool has(struct importer *im, const char *key)
{
    json_t *value = json_object_get(im->open[im->depth].left, key);
    if (json_is_null(value))
        take(im, key);
    return value && !json_is_null(value);
}

static void enter_object(struct importer *im, const char *name, json_t *object)
{
    char path[sizeof im->open[0].path];
    if (!json_is_object(object))
        complain(im, name, object ? "must be an object" : "is missing");
    snprintf(path, sizeof path, "%.150s%.40s%s", im->open[im->depth].path, name, *name ? "." : "");
    memcpy(im->open[++im->depth].path, path, sizeof path);
    im->open[im->depth].left = json_is_object(object) ? json_copy(object) : NULL;
    if (json_object_size(im->open[im->depth].left) != json_object_size(object))
        complain(im, name, "cannot be read: out of memory");
}

static void import_enter(struct fields *f, const char *name)
{
    enter_object((struct importer *)f, name, take((struct importer *)f, name));
}

static void import_leave(struct fields *f)
{
    struct importer *im = (struct importer *)f;
    void *unknown = json_object_iter(im->open[im->depth].left);
    if (unknown)
        complain(im, json_object_iter_key(unknown), "is not known here");
    json_decref(im->open[im->depth--].left);
}

static bool parse_label(const struct label *labels, struct span text, uint64_t *bits)
{
    for (; labels->name; labels++) {
        *bits = labels->value;
        if (span_is(text, labels->name))
            return true;
    }
    return span_skip(&text, "0x") && parse_number(text, 16, bits) && *bits <= UINT8_MAX;
}

static bool parse_value(const struct field *field, const json_t *json, void *value)
{
    size_t width = field_width(field->type);
    uint64_t bits = DYNAMIC_DIMENSION;
    int64_t number = 0;
    double real = 0;
    bool good;
    if (field->labels) {
        good = parse_label(field->labels, json_span(json), &bits);
    } else if (field->type == FIELD_F32 || field->type == FIELD_F64) {
        good = json_to_double(json, &real);
        bits = width == 8 ? load_le(&real, 8) : load_le(&(float){(float)real}, 4);
    } else if (field->type == FIELD_I32 || field->type == FIELD_I64) {
        good = json_to_i64(json, &number) && (width == 8 || number == (int32_t)number);
        bits = (uint64_t)number;
    } else if (field->type == FIELD_BOOL) {
        good = json_is_boolean(json);
        bits = json_is_true(json);
    } else {
        good = (field->type == FIELD_DIMENSION && json_is_null(json)) ||
               (json_to_u64(json, &bits) && (width == 8 || bits >> (8 * width) == 0));
    }
    store_le(value, good ? bits : 0, width);
    return good;
}

static void complain_of_value(struct importer *im, const struct field *field, const char *what)
{
    static const char *const kinds[] = {
        [FIELD_U8] = "a whole number from 0 to 255",
        [FIELD_BOOL] = "true or false",
        [FIELD_U32] = "a whole number from 0 to 2^32-1",
        [FIELD_I32] = "a whole number of 32 bits",
        [FIELD_F32] = "a number",
        [FIELD_U64] = "a whole number, 0 or more",
        [FIELD_I64] = "a whole number",
        [FIELD_F64] = "a number",
        [FIELD_DIMENSION] = "a whole number, 0 or more, or null",
    };
    AUTO_BYTES struct bytes choices = {0};
    for (const struct label *label = field->labels; label && label->name; label++)
        bytes_printf(&choices, "%s\"%s\"", choices.size ? ", " : "one of ", label->name);
    struct span expected = field->labels ? bytes_span(&choices) : span_of(kinds[field->type]);
    complain(im, field->name, "%s %.*s", what, SPAN_FORMAT(expected));
}

static void import_scalar(struct fields *f, const struct field *field, void *value)
{
    struct importer *im = (struct importer *)f;
    json_t *json = take(im, field->name);
    if (!json && field->optional)
        store_le(value, field->fallback, field_width(field->type));
    else if (!parse_value(field, json, value))
        complain_of_value(im, field, json ? "must be" : "is missing; it is");
}

static void import_list(struct fields *f, const struct field *field, void *values, size_t count)
{
    struct importer *im = (struct importer *)f;
    json_t *array = take(im, field->name);
    if (!json_is_array(array) || json_array_size(array) != count)
        complain(im, field->name, "must be a list with an entry for each axis");
    for (size_t i = 0; i < count; i++)
        if (!parse_value(field, json_array_get(array, i),
                         (uint8_t *)values + i * field_width(field->type)))
            complain_of_value(im, field, "has an entry that is not");
}

static void import_blob(struct fields *f, const char *name, struct span *value, bool counted)
{
    struct importer *im = (struct importer *)f;
    AUTO_BYTES struct bytes data = {0};
    json_t *json = take(im, name);
    (void)counted;
    if (json && !json_to_base64(json_object_get(json, "base64"), &data))
        complain(im, name, "must be {\"base64\": \"...\"}");
    value->data = arena_copy(im->arena, bytes_span(&data));
    value->size = value->data ? data.size : 0;
    if (!value->data)
        complain(im, name, "cannot be read: out of memory");
}

static void import_reserved(struct fields *f, size_t size)
{
    (void)f;
    (void)size;
}

static void import_header(struct importer *im, struct descriptor *d)
{
    struct span type_name = json_span(take(im, "dtype"));
    const struct dtype *type = dtype_by_name(type_name);
    if (!type && !span_is(type_name, "extension"))
        complain(im, "dtype", "must name an element type, such as \"float32\"");
    d->type = type ? type->tag : 0xF0;

    json_t *version = take(im, "version");
    struct span text = json_span(version);
    uint64_t minor = 0;
    if (version &&
        !(span_skip(&text, "1.") && parse_number(text, 10, &minor) && minor <= UINT8_MAX))
        complain(im, "version", "must be a string such as \"1.0\"");
    d->minor = (uint8_t)minor;

    size_t rank = json_array_size(json_object_get(im->open[im->depth].left, "shape"));
    if (rank > MAX_RANK)
        complain(im, "shape", "has more than 64 axes");
    d->rank = (uint32_t)min_u64(rank, MAX_RANK);
    field_list(&im->fields, "shape", FIELD_DIMENSION, d->shape, d->rank);
    field_or(&im->fields, "byte_offset", FIELD_U64, &d->byte_offset, 0);
}

static void import_layout(struct importer *im, struct descriptor *d)
{
    if (!has(im, "layout"))
        return;
    import_enter(&im->fields, "layout");
    const struct layout *layout = layout_by_name(json_span(take(im, "kind")));
    if (!layout)
        complain(im, "kind", "must name a layout, such as \"row_major\"");
    d->layout = layout ? layout->tag : LAYOUT_ROW_MAJOR;
    if (tag_is_private(d->layout))
        field_or(&im->fields, "tag", FIELD_U8, &d->layout, d->layout);
    layout_fields(&im->fields, d);
    if (d->tile_levels > MAX_TILE_LEVELS)
        complain(im, "inner_tiled", "nests deeper than 8 levels");
    import_leave(&im->fields);
}

/* Without a list: the layout's buffers, scales if the scheme has them, and zero points if asked. */
static void assume_buffers(struct descriptor *d, const json_t *quantization)
{
    unsigned count = layout_buffer_count(d);
    if (json_is_object(quantization) && !json_object_get(quantization, "scale"))
        count += json_is_false(json_object_get(quantization, "symmetric")) ? 2 : 1;
    while (d->buffer_count < count)
        descriptor_add_buffer(d, SIZE_NOT_GIVEN);
}

static void import_buffers(struct importer *im, struct descriptor *d, json_t *buffers)
{
    if (!json_is_array(buffers) || json_array_size(buffers) > MAX_BUFFERS)
        complain(im, "buffers", "must be a list of at most 255 objects");
    for (size_t i = 0; i < min_u64(json_array_size(buffers), MAX_BUFFERS); i++) {
        struct handle *handle = &d->buffers[d->buffer_count++];
        char name[32];
        snprintf(name, sizeof name, "buffers[%zu]", i);
        enter_object(im, name, json_array_get(buffers, i));
        field_or(&im->fields, "size", FIELD_U64, &handle->size, SIZE_NOT_GIVEN);
        handle_fields(&im->fields, handle);
        take(im, "role");
        take(im, "file");
        take(im, "source_offset");
        import_leave(&im->fields);
    }
}

static void import_statistics(struct importer *im, struct statistics *statistics, bool computed)
{
    const struct statistic *end = statistics_fields + STATISTIC_COUNT;
    for (const struct statistic *s = statistics_fields; s < end && computed; s++)
        statistics->computed |= has(im, s->name) ? s->mask : 0;
    for (const struct statistic *s = statistics_fields; s < end; s++)
        if (computed ? statistics->computed & s->mask : has(im, s->name))
            field(&im->fields, s->name, s->type, (uint8_t *)statistics + s->offset);
    if (computed && has(im, "uncomputed")) {
        import_enter(&im->fields, "uncomputed");
        import_statistics(im, statistics, false);
        import_leave(&im->fields);
    }
}

static bool enter_section(struct importer *im, const char *name, struct descriptor *d,
                          uint32_t flag)
{
    if (!has(im, name))
        return false;
    d->flags |= flag;
    import_enter(&im->fields, name);
    return true;
}

static void import_sections(struct importer *im, struct descriptor *d)
{
    struct fields *f = &im->fields;
    if (enter_section(im, "quantization", d, HAS_QUANTIZATION)) {
        quantization_fields(f, d);
        f->leave(f);
    }
    if (enter_section(im, "shard", d, HAS_SHARD)) {
        shard_fields(f, d);
        f->leave(f);
    }
    if (enter_section(im, "statistics", d, HAS_STATISTICS)) {
        import_statistics(im, &d->statistics, true);
        f->leave(f);
    }
    if (tag_is_private(d->type) && enter_section(im, "extension_type", d, HAS_EXTENSION_TYPE)) {
        field_or(f, "tag", FIELD_U8, &d->type, d->type);
        extension_type_fields(f, &d->extension_type);
        f->leave(f);
    }
    if (has(im, "member_role")) {
        d->flags |= HAS_MEMBER_ROLE;
        member_role_field(f, d);
    }
    f->blob(f, "trailing", &d->trailing, false);
}

int sidecar_import(json_t *sidecar, struct descriptor *d, struct arena *arena, struct error *err)
{
    static const char *const callers_keys[] = {"name",  "index", "members",       "path",
                                               "error", "gguf",  "original_dtype"};
    struct importer im = {
        {import_scalar, import_list, import_blob, import_reserved, import_enter, import_leave},
        .arena = arena,
        .err = err};
    REQUIRE(json_is_object(sidecar), err, "a sidecar must be a JSON object");
    descriptor_init(d, 0, LAYOUT_ROW_MAJOR, 0, NULL);
    enter_object(&im, "", sidecar);
    import_header(&im, d);
    import_layout(&im, d);
    if (has(&im, "buffers"))
        import_buffers(&im, d, take(&im, "buffers"));
    else
        assume_buffers(d, json_object_get(sidecar, "quantization"));
    import_sections(&im, d);
    for (size_t i = 0; i < COUNT_OF(callers_keys); i++)
        take(&im, callers_keys[i]);
    import_leave(&im.fields);
    return im.failed ? -1 : 0;
}
