/* The binary encoding of a descriptor. */
#include "codec/format/layout.h"
#include "codec/format/quantization.h"
#include "codec/format/sections.h"

enum { HEADER_SIZE = 20, LENGTH_OFFSET = 6, MAX_UNKNOWN_LAYOUT_FIELDS = 4096 };

/* Decodes if `out` is NULL, encodes otherwise. */
struct wire {
    struct fields fields;
    struct cursor in;
    struct bytes *out;
    const char *flaw;
};

static void wire_list(struct fields *f, const struct field *field, void *values, size_t count)
{
    struct wire *wire = (struct wire *)f;
    size_t size = count * field_width(field->type);
    if (wire->out) {
        bytes_put(wire->out, span_at(values, size));
        return;
    }
    cursor_copy(&wire->in, values, size);
    if (field->type == FIELD_BOOL && *(uint8_t *)values > 1)
        wire->flaw = "a boolean field is neither 0 nor 1";
}

static void wire_scalar(struct fields *f, const struct field *field, void *value)
{
    wire_list(f, field, value, 1);
}

static void wire_blob(struct fields *f, const char *name, struct span *value, bool counted)
{
    struct wire *wire = (struct wire *)f;
    (void)name;
    if (wire->out)
        bytes_counted(wire->out, *value, counted ? 4 : 0);
    else if (counted)
        *value = cursor_counted(&wire->in, 4);
    else
        *value = cursor_take(&wire->in, wire->in.rest.size);
}

static void wire_reserved(struct fields *f, size_t size)
{
    struct wire *wire = (struct wire *)f;
    if (wire->out)
        bytes_fill(wire->out, 0, size);
    else if (!cursor_zeros(&wire->in, size))
        wire->flaw = "a reserved byte is not zero";
}

static void wire_enter(struct fields *f, const char *name)
{
    (void)f;
    (void)name;
}

static void wire_leave(struct fields *f)
{
    (void)f;
}

static struct wire wire_begin(struct span in, struct bytes *out)
{
    return (struct wire){{wire_scalar, wire_list, wire_blob, wire_reserved, wire_enter, wire_leave},
                         {in, false},
                         out,
                         NULL};
}

static void visit_quantization(struct wire *wire, struct descriptor *d)
{
    if (wire->out) {
        size_t start = wire->out->size;
        bytes_number(wire->out, 0, 4);
        quantization_fields(&wire->fields, d);
        if (!wire->out->failed)
            store_le(wire->out->data + start, wire->out->size - start - 4, 4);
        return;
    }
    struct wire section = wire_begin(cursor_counted(&wire->in, 4), NULL);
    quantization_fields(&section.fields, d);
    if (section.in.overrun)
        wire->flaw = "the quantization section is too short for its scheme";
    else if (section.flaw)
        wire->flaw = section.flaw;
}

static void visit_statistics(struct fields *f, struct statistics *statistics)
{
    field(f, "computed_mask", FIELD_U32, &statistics->computed);
    f->reserved(f, 4);
    for (const struct statistic *s = statistics_fields; s < statistics_fields + STATISTIC_COUNT;
         s++)
        field(f, s->name, s->type, (uint8_t *)statistics + s->offset);
    f->reserved(f, 4);
}

/* Everything after the layout's fields. The sections are not in the order of their flags. */
static void visit_tail(struct wire *wire, struct descriptor *d)
{
    struct fields *f = &wire->fields;
    field(f, "buffer_count", FIELD_U8, &d->buffer_count);
    for (unsigned i = 0; i < d->buffer_count; i++) {
        field(f, "size", FIELD_U64, &d->buffers[i].size);
        handle_fields(f, &d->buffers[i]);
    }
    if (d->flags & HAS_QUANTIZATION)
        visit_quantization(wire, d);
    if (d->flags & HAS_SHARD)
        shard_fields(f, d);
    if (d->flags & HAS_STATISTICS)
        visit_statistics(f, &d->statistics);
    if (d->flags & HAS_EXTENSION_TYPE)
        extension_type_fields(f, &d->extension_type);
    if (d->flags & HAS_MEMBER_ROLE) {
        member_role_field(f, d);
        f->reserved(f, 15);
    }
    f->blob(f, "trailing", &d->trailing, false);
}

/* An unknown layout does not say how long its fields are. Take the shortest run of bytes after
 * which a sound buffer table and the sections fill the descriptor exactly. */
static int measure_unknown_layout(struct span rest, struct descriptor *d, size_t *size,
                                  struct error *err)
{
    for (*size = 0; *size < min_u64(rest.size, MAX_UNKNOWN_LAYOUT_FIELDS); ++*size) {
        struct wire trial = wire_begin(span_at(rest.data + *size, rest.size - *size), NULL);
        visit_tail(&trial, d);
        if (!trial.in.overrun && !trial.flaw && !d->trailing.size && d->buffer_count &&
            handles_validate(d, err) == 0)
            return 0;
    }
    return fail_invalid(err, "unknown layout tag 0x%02X", d->layout);
}

int descriptor_measure(struct span prefix, size_t *size, struct error *err)
{
    struct cursor in = {prefix, false};
    struct span magic = cursor_take(&in, 4);
    uint64_t major = cursor_number(&in, 1);
    cursor_take(&in, 1);
    *size = cursor_number(&in, 4);
    REQUIRE(magic.size == 0 || span_is(magic, DESCRIPTOR_MAGIC), err,
            "a descriptor must start with " DESCRIPTOR_MAGIC);
    REQUIRE(!in.overrun, err, "the descriptor is cut short");
    REQUIRE(major == 1, err, "descriptor version %" PRIu64 " is not supported (only 1 is)", major);
    REQUIRE(*size >= HEADER_SIZE, err, "descriptor_length %zu is below the minimum of 20", *size);
    REQUIRE(*size <= MAX_DESCRIPTOR_SIZE, err, "descriptor_length %zu is over the limit of 1 MiB",
            *size);
    return 0;
}

int descriptor_decode(struct span wire_bytes, struct descriptor *d, struct error *err)
{
    size_t size;
    TRY(descriptor_measure(wire_bytes, &size, err));
    REQUIRE(size == wire_bytes.size, err,
            "descriptor_length is %zu, but the descriptor is framed as %zu bytes", size,
            wire_bytes.size);

    struct wire wire = wire_begin(wire_bytes, NULL);
    descriptor_init(d, 0, 0, 0, NULL);
    cursor_take(&wire.in, 5);
    d->minor = (uint8_t)cursor_number(&wire.in, 1);
    cursor_take(&wire.in, 4);
    d->flags = (uint32_t)cursor_number(&wire.in, 4);
    d->type = (uint8_t)cursor_number(&wire.in, 1);
    d->layout = (uint8_t)cursor_number(&wire.in, 1);
    uint64_t rank = cursor_number(&wire.in, 4);
    REQUIRE(rank <= MAX_RANK, err, "rank %" PRIu64 " is over the limit of 64", rank);
    d->rank = (uint32_t)rank;
    field_list(&wire.fields, "shape", FIELD_DIMENSION, d->shape, d->rank);
    d->byte_offset = cursor_number(&wire.in, 8);

    if (!layout_is_known(d->layout)) {
        size_t skipped;
        TRY(measure_unknown_layout(wire.in.rest, d, &skipped, err));
        cursor_take(&wire.in, skipped);
    }
    layout_fields(&wire.fields, d);
    REQUIRE(d->tile_levels <= MAX_TILE_LEVELS, err, "tiles nest deeper than 8 levels");
    d->table_offset = (uint32_t)(size - wire.in.rest.size + 1);
    visit_tail(&wire, d);
    REQUIRE(!wire.in.overrun, err, "the fields run past descriptor_length (%zu)", size);
    d->flaw = wire.flaw;
    return 0;
}

int descriptor_encode(const struct descriptor *d, struct bytes *out, struct error *err)
{
    struct descriptor *visited = (struct descriptor *)d; /* An encoding visitor only reads. */
    struct wire wire = wire_begin(span_at(NULL, 0), out);
    size_t start = out->size;
    bytes_put(out, span_of(DESCRIPTOR_MAGIC));
    bytes_number(out, d->major, 1);
    bytes_number(out, d->minor, 1);
    bytes_number(out, 0, 4);
    bytes_number(out, d->flags, 4);
    bytes_number(out, d->type, 1);
    bytes_number(out, d->layout, 1);
    bytes_number(out, d->rank, 4);
    field_list(&wire.fields, "shape", FIELD_DIMENSION, visited->shape, d->rank);
    bytes_number(out, d->byte_offset, 8);
    layout_fields(&wire.fields, visited);
    visit_tail(&wire, visited);
    TRY(bytes_check(out, err));
    REQUIRE(out->size - start <= MAX_DESCRIPTOR_SIZE, err,
            "the descriptor is over the limit of 1 MiB");
    store_le(out->data + start + LENGTH_OFFSET, out->size - start, 4);
    return 0;
}
