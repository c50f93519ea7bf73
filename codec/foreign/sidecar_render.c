#include "codec/foreign/sidecar.h"
#include "codec/foreign/summary.h"
#include "codec/format/gguf_types.h"
#include "codec/format/layout.h"
#include "codec/format/quantization.h"
#include "codec/format/sections.h"
#include "codec/volume/annex.h"
#include "codec/volume/stem.h"

struct renderer {
    struct fields fields;
    json_t *open[MAX_TILE_LEVELS + 2]; /* The objects being filled, outermost first. */
    size_t depth;
    bool failed;
};

static void put(struct renderer *r, const char *key, json_t *value)
{
    r->failed |= json_object_set_new_nocheck(r->open[r->depth], key, value) != 0;
}

static void push(struct renderer *r, json_t *array, json_t *value)
{
    r->failed |= json_array_append_new(array, value) != 0;
}

/* A value that has no name is spelled by its number. */
static json_t *name_or_tag(const char *name, uint8_t tag)
{
    return name ? json_string_nocheck(name) : json_sprintf("0x%02X", tag);
}

static json_t *value_json(const struct field *field, const void *value)
{
    uint64_t bits = load_le(value, field_width(field->type));
    if (field->labels)
        return name_or_tag(label_name(field->labels, (uint8_t)bits), (uint8_t)bits);
    switch (field->type) {
    case FIELD_BOOL:
        return json_boolean(bits);
    case FIELD_I32:
        return json_integer((int32_t)bits);
    case FIELD_I64:
        return json_integer((int64_t)bits);
    case FIELD_F32:
        return json_from_double((double)*(const float *)value);
    case FIELD_F64:
        return json_from_double(*(const double *)value);
    default:
        return field->type == FIELD_DIMENSION && bits == DYNAMIC_DIMENSION ? json_null()
                                                                           : json_from_u64(bits);
    }
}

static void render_scalar(struct fields *f, const struct field *field, void *value)
{
    put((struct renderer *)f, field->name, value_json(field, value));
}

static void render_list(struct fields *f, const struct field *field, void *values, size_t count)
{
    struct renderer *r = (struct renderer *)f;
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        push(r, array, value_json(field, (uint8_t *)values + i * field_width(field->type)));
    put(r, field->name, array);
}

static void render_blob(struct fields *f, const char *name, struct span *value, bool counted)
{
    if (counted || value->size)
        put((struct renderer *)f, name, json_pack("{so}", "base64", json_from_base64(*value)));
}

static void render_reserved(struct fields *f, size_t size)
{
    (void)f;
    (void)size;
}

static void render_enter(struct fields *f, const char *name)
{
    struct renderer *r = (struct renderer *)f;
    put(r, name, json_object());
    r->open[r->depth + 1] = json_object_get(r->open[r->depth], name);
    r->depth++;
}

static void render_leave(struct fields *f)
{
    ((struct renderer *)f)->depth--;
}

static void render_layout(struct renderer *r, struct descriptor *d)
{
    render_enter(&r->fields, "layout");
    put(r, "kind", json_string_nocheck(layout_by_tag(d->layout)->name));
    if (tag_is_private(d->layout) || !layout_is_known(d->layout))
        field(&r->fields, "tag", FIELD_U8, &d->layout);
    layout_fields(&r->fields, d);
    render_leave(&r->fields);
}

static void render_buffers(struct renderer *r, const struct volume *volume, const struct item *item,
                           struct descriptor *d)
{
    struct stem stem = stem_of(item);
    json_t *buffers = json_array();
    bool in_place =
        !item->source && volume->source && source_backing(volume->source).kind == BACKING_ORIGINAL;
    r->depth++;
    for (unsigned i = 0; i < d->buffer_count; i++) {
        struct role role = descriptor_role(d, i);
        r->open[r->depth] = json_object();
        put(r, "role", json_string_nocheck(role.text));
        put(r, "file", json_sprintf("%s.%s", stem.text, role.text));
        put(r, "size", json_from_u64(d->buffers[i].size));
        handle_fields(&r->fields, &d->buffers[i]);
        if (in_place)
            put(r, "source_offset", json_from_u64(item_buffer(item, i).offset));
        push(r, buffers, r->open[r->depth]);
    }
    r->depth--;
    put(r, "buffers", buffers);
}

/* A field that was not computed is left out, unless it holds bits that a copy has to keep. */
static void render_statistics(struct renderer *r, struct statistics *statistics)
{
    json_t *uncomputed = json_object();
    render_enter(&r->fields, "statistics");
    for (const struct statistic *s = statistics_fields; s < statistics_fields + STATISTIC_COUNT;
         s++) {
        uint8_t *value = (uint8_t *)statistics + s->offset;
        if (statistics->computed & s->mask)
            field(&r->fields, s->name, s->type, value);
        else if (load_le(value, field_width(s->type)))
            r->failed |=
                json_object_set_new(uncomputed, s->name,
                                    value_json(&(struct field){.type = s->type}, value)) != 0;
    }
    if (json_object_size(uncomputed))
        put(r, "uncomputed", json_incref(uncomputed));
    json_decref(uncomputed);
    render_leave(&r->fields);
}

static void render_sections(struct renderer *r, struct descriptor *d)
{
    struct fields *f = &r->fields;
    if (d->flags & HAS_QUANTIZATION) {
        f->enter(f, "quantization");
        quantization_fields(f, d);
        f->leave(f);
    }
    if (d->flags & HAS_SHARD) {
        f->enter(f, "shard");
        shard_fields(f, d);
        f->leave(f);
    }
    if (d->flags & HAS_STATISTICS)
        render_statistics(r, &d->statistics);
    if (d->flags & HAS_EXTENSION_TYPE) {
        f->enter(f, "extension_type");
        field(f, "tag", FIELD_U8, &d->type);
        extension_type_fields(f, &d->extension_type);
        f->leave(f);
    }
    if (d->flags & HAS_MEMBER_ROLE)
        member_role_field(f, d);
    f->blob(f, "trailing", &d->trailing, false);
}

static void render_gguf(struct renderer *r, const struct item *item, const struct descriptor *d)
{
    struct gguf_type type;
    if (item->flags & ITEM_GGUF ? gguf_type_of_plain(descriptor_type(d), &type)
                                : gguf_layout_of(d, &type))
        put(r, "gguf",
            json_pack("{ss sI sI sb}", "type", type.name, "block_elements",
                      (json_int_t)type.block_elements, "block_bytes", (json_int_t)type.block_size,
                      "raw", !type.has_values));
}

static void render_members(struct renderer *r, const struct volume *volume, uint32_t head)
{
    json_t *members = json_array();
    VOLUME_EACH_MEMBER(volume, head, member)
        push(r, members, json_string_nocheck(stem_of(volume_item(volume, member)).text));
    put(r, "members", members);
}

static int render_into(json_t *sidecar, const struct volume *volume, uint32_t index,
                       struct error *err)
{
    struct renderer r = {
        {render_scalar, render_list, render_blob, render_reserved, render_enter, render_leave},
        .open = {sidecar}};
    const struct item *item = volume_item(volume, index);
    struct descriptor d;
    item_decode(item, &d);

    put(&r, "name", item->name_size ? json_from_text(item_name(item)) : json_null());
    put(&r, "index", json_integer(item->position));
    put(&r, "version", json_sprintf("%u.%u", d.major, d.minor));
    put(&r, "dtype", json_string_nocheck(summary_type(&d).text));
    field_list(&r.fields, "shape", FIELD_DIMENSION, d.shape, d.rank);
    field(&r.fields, "byte_offset", FIELD_U64, &d.byte_offset);
    render_layout(&r, &d);
    render_buffers(&r, volume, item, &d);
    render_sections(&r, &d);
    if (item_original(item))
        put(&r, "original_dtype", json_string(item_original(item)->name));
    render_gguf(&r, item, &d);
    if (item->flags & ITEM_COMPOSITE)
        render_members(&r, volume, index);
    if (item->flags & ITEM_DAMAGED)
        put(&r, "error",
            json_string(descriptor_validate(&d, err)
                            ? err->text
                            : "the composite is torn, or its members break its rules"));
    return r.failed ? fail_memory(err) : 0;
}

int sidecar_write(const struct volume *volume, uint32_t index, struct bytes *out, struct error *err)
{
    AUTO(json_decref) json_t *sidecar = json_object();
    TRY(render_into(sidecar, volume, index, err));
    return json_write(sidecar, true, out, err);
}

int sidecar_write_line(const struct volume *volume, uint32_t index, struct bytes *out,
                       struct error *err)
{
    AUTO(json_decref) json_t *sidecar = json_object();
    AUTO_BYTES struct bytes path = {0};
    if (volume_item(volume, index)->flags & ITEM_FOLDER)
        return 0;
    stem_path(volume, index, &path);
    TRY(bytes_check(&path, err));
    TRY(json_put(sidecar, "path", json_from_text(bytes_span(&path)), err));
    TRY(render_into(sidecar, volume, index, err));
    return json_write(sidecar, false, out, err);
}
