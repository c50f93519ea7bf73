#include "codec/foreign/safetensors.h"

#include <ctype.h>

#include "codec/base/sort.h"
#include "codec/readers/table.h"
#include "codec/volume/kv.h"

#define MAX_HEADER_SIZE 100000000 /* The format's own limit. */

static int parse_entry(const json_t *entry, uint64_t data_size, struct foreign_tensor *tensor,
                       struct error *err)
{
    struct span type = json_span(json_object_get(entry, "dtype"));
    const json_t *shape = json_object_get(entry, "shape");
    const json_t *offsets = json_object_get(entry, "data_offsets");
    uint64_t end;
    *tensor = (struct foreign_tensor){0};
    tensor->type = dtype_by_safetensors_name(type);
    REQUIRE(tensor->type, err, "Hurray has no element type for the dtype '%.*s'",
            SPAN_FORMAT(type));
    REQUIRE(json_is_array(shape) && json_array_size(shape) <= MAX_RANK, err,
            "its shape is not a list of at most 64 sizes");
    for (; tensor->rank < json_array_size(shape); tensor->rank++)
        REQUIRE(json_to_u64(json_array_get(shape, tensor->rank), &tensor->shape[tensor->rank]) &&
                    tensor->shape[tensor->rank] <= INT64_MAX,
                err, "its shape is not a list of sizes");

    REQUIRE(json_array_size(offsets) == 2 &&
                json_to_u64(json_array_get(offsets, 0), &tensor->offset) &&
                json_to_u64(json_array_get(offsets, 1), &end) && tensor->offset <= end,
            err, "its data_offsets are not a start and an end");
    REQUIRE(end <= data_size, err, "its data lies past the end of the file, which is cut short");
    tensor->size = end - tensor->offset;
    REQUIRE(tensor->size == foreign_size(tensor), err,
            "its data_offsets do not match its shape and dtype");
    return 0;
}

static struct span key_of(void *iterator)
{
    return span_at(json_object_iter_key(iterator), json_object_iter_key_len(iterator));
}

static int read_metadata(json_t *metadata, struct volume *volume, struct error *err)
{
    AUTO_KV_LIST struct kv_list kv = {0};
    REQUIRE(!metadata || json_is_null(metadata) || json_is_object(metadata), err,
            SAFETENSORS_METADATA " is not an object");
    for (void *at = json_object_iter(metadata); at; at = json_object_iter_next(metadata, at)) {
        json_t *value = json_object_iter_value(at);
        REQUIRE(json_is_string(value), err, SAFETENSORS_METADATA " entry '%s' is not a string",
                json_object_iter_key(at));
        TRY(kv_list_add_content(&kv, key_of(at), KV_STRING, json_span(value), err));
    }
    return volume_set_kv(volume, bytes_span(&kv.section), err);
}

/* In the order of their data. */
static int read_tensors(json_t *header, uint64_t data_start, uint64_t data_size,
                        struct builder *builder, struct error *err)
{
    AUTO(free) struct pair *order = NULL;
    AUTO(free) void **entries = NULL;
    struct foreign_tensor tensor;
    size_t count = 0;
    NEW_RAW(order, json_object_size(header), err);
    NEW_RAW(entries, json_object_size(header), err);
    for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at), count++) {
        if (parse_entry(json_object_iter_value(at), data_size, &tensor, err) != 0)
            return fail_within(err, "tensor %s", json_object_iter_key(at));
        entries[count] = at;
        order[count] = (struct pair){2 * tensor.offset + (tensor.size > 0), count};
    }
    sort_pairs(order, count);

    uint64_t next = 0;
    for (size_t i = 0; i < count; i++) {
        void *at = entries[order[i].value];
        TRY(parse_entry(json_object_iter_value(at), data_size, &tensor, err));
        REQUIRE(tensor.offset == next, err, "tensor %s overlaps another, or follows a gap",
                json_object_iter_key(at));
        next += tensor.size;
        tensor.offset += data_start;
        REQUIRE(key_of(at).size, err, "a tensor has an empty name");
        TRY(foreign_add(builder, key_of(at), &tensor, err));
    }
    REQUIRE(next == data_size, err, "the file has data after its last tensor");
    return 0;
}

static int safetensors_read(struct builder *builder, struct span name, struct error *err)
{
    struct source *file = builder->volume->source;
    AUTO_BYTES struct bytes text = {0};
    AUTO(json_decref) json_t *header = NULL;
    uint64_t size;
    (void)name;
    TRY(source_read(file, &size, 8, 0, err));
    REQUIRE(size <= MAX_HEADER_SIZE && range_fits(8, size, file->size), err,
            "the safetensors header is cut short, or over the limit of 100 MB");
    TRY(source_append(file, size, 8, &text, err));
    TRY(json_parse(bytes_span(&text), &header, err));
    REQUIRE(json_is_object(header), err, "the safetensors header is not an object");
    TRY(read_metadata(json_object_get(header, SAFETENSORS_METADATA), builder->volume, err));
    json_object_del(header, SAFETENSORS_METADATA);
    return read_tensors(header, 8 + size, file->size - 8 - size, builder, err);
}

/* A length, and the start of a JSON object. */
static bool is_safetensors(struct span start)
{
    return start.size > 8 && !load_le(start.data + 4, 4) &&
           (start.data[8] == '{' || isspace(start.data[8]));
}

const struct file_reader safetensors_reader = {
    .name = "safetensors",
    .format = FORMAT_FOREIGN,
    .suffixes = {SAFETENSORS_SUFFIX},
    .recognise = is_safetensors,
    .read = safetensors_read,
};

/* Appends `"key":value,` by way of an object that has only this member. */
static int add_member(struct span key, json_t *value, struct bytes *out, struct error *err)
{
    AUTO(json_decref) json_t *object = json_object();
    AUTO_BYTES struct bytes text = {0};
    TRY(json_put_span(object, key, value, err));
    TRY(json_write(object, false, &text, err));
    bytes_put(out, span_at(text.data + 1, text.size - strlen("{}\n")));
    bytes_fill(out, ',', 1);
    return bytes_check(out, err);
}

int safetensors_begin_header(const json_t *metadata, struct bytes *out, struct error *err)
{
    bytes_number(out, 0, 8);
    bytes_fill(out, '{', 1);
    return json_object_size(metadata) ? add_member(span_of(SAFETENSORS_METADATA),
                                                   json_incref((json_t *)metadata), out, err)
                                      : 0;
}

int safetensors_add_entry(struct span name, const struct foreign_tensor *tensor, struct bytes *out,
                          struct error *err)
{
    AUTO(json_decref) json_t *shape = json_array();
    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        TRY(json_push(shape, json_from_u64(tensor->shape[axis]), err));
    return add_member(name,
                      json_pack("{ss sO s[oo]}", "dtype", tensor->type->safetensors, "shape", shape,
                                "data_offsets", json_from_u64(tensor->offset),
                                json_from_u64(tensor->offset + tensor->size)),
                      out, err);
}

int safetensors_end_header(size_t alignment, struct bytes *out, struct error *err)
{
    TRY(bytes_check(out, err));
    out->size -= out->data[out->size - 1] == ',';
    bytes_fill(out, '}', 1);
    bytes_fill(out, ' ', round_up(out->size, alignment) - out->size);
    TRY(bytes_check(out, err));
    store_le(out->data, out->size - 8, 8);
    return 0;
}
