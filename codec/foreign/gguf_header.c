#include "codec/foreign/gguf_header.h"

#define MAX_HEADER_SIZE (128 * MIB) /* Also of the metadata, once its numbers are widened. */
#define TOO_LARGE "the GGUF header is over the limit of 128 MiB"
#define CUT_SHORT "the GGUF file is cut short in its header"

enum { MAX_TENSORS = 1 << 18, MAX_KEYS = 1 << 16, MAX_NESTING = 8, DEFAULT_ALIGNMENT = 32 };

/* By GGUF's numbers. The width is the least that a value takes. */
static const struct value_type {
    uint8_t kv, width;
} value_types[] = {
    {KV_UINT64, 1}, {KV_INT64, 1},   {KV_UINT64, 2},  {KV_INT64, 2},  {KV_UINT64, 4},
    {KV_INT64, 4},  {KV_FLOAT64, 4}, {KV_BOOL, 1},    {KV_STRING, 8}, {KV_ARRAY, 12},
    {KV_UINT64, 8}, {KV_INT64, 8},   {KV_FLOAT64, 8},
};

struct parser {
    struct source *file;
    struct gguf_header *out;
    uint64_t position;
    struct bytes window; /* Its last `unread` bytes are those at the position. */
    size_t unread;
    struct bytes key;
};

static void parser_free(struct parser *p)
{
    bytes_free(&p->window);
    bytes_free(&p->key);
}

void gguf_header_free(struct gguf_header *header)
{
    kv_list_free(&header->kv);
    bytes_free(&header->tensors);
    arena_free(&header->names);
}

static int expect(const struct parser *p, uint64_t size, struct error *err)
{
    REQUIRE(range_fits(p->position, size, p->file->size), err, CUT_SHORT);
    REQUIRE(range_fits(p->position, size, MAX_HEADER_SIZE), err, TOO_LARGE);
    return 0;
}

/* Nothing tells the header's size, so the pieces that are read grow with it. The result lasts until
 * the next call. */
static int take(struct parser *p, uint64_t size, struct span *out, struct error *err)
{
    TRY(expect(p, size, err));
    if (size > p->unread) {
        uint64_t end = p->position + p->unread;
        uint64_t step = max_u64(size - p->unread, min_u64(max_u64(end, 32 * KIB), 4 * MIB));
        if (p->unread)
            memmove(p->window.data, p->window.data + p->window.size - p->unread, p->unread);
        p->window.size = p->unread;
        TRY(interrupt_check(err));
        TRY(source_append(p->file, min_u64(step, p->file->size - end), end, &p->window, err));
        p->unread = p->window.size;
    }
    *out = span_at(p->window.data + p->window.size - p->unread, size);
    p->unread -= size;
    p->position += size;
    return 0;
}

static int take_number(struct parser *p, size_t width, uint64_t *out, struct error *err)
{
    struct span bytes;
    TRY(take(p, width, &bytes, err));
    *out = load_le(bytes.data, width);
    if (p->out->is_big_endian)
        *out = __builtin_bswap64(*out) >> (64 - 8 * width);
    return 0;
}

static int take_string(struct parser *p, uint64_t longest, struct span *out, struct error *err)
{
    uint64_t size;
    TRY(take_number(p, 8, &size, err));
    TRY(expect(p, size, err));
    REQUIRE(size <= longest, err, "a name is longer than the limit of %" PRIu64 " bytes", longest);
    return take(p, size, out, err);
}

static int take_type(struct parser *p, struct value_type *out, struct error *err)
{
    uint64_t number;
    TRY(take_number(p, 4, &number, err));
    REQUIRE(number < COUNT_OF(value_types), err, "it has the unknown value type %" PRIu64, number);
    *out = value_types[number];
    return 0;
}

static uint64_t widen(struct value_type type, uint64_t bits)
{
    uint64_t sign = type.kv == KV_INT64 ? (uint64_t)1 << (8 * type.width - 1) : 0;
    float narrow;
    if (type.kv != KV_FLOAT64 || type.width == 8)
        return type.kv == KV_BOOL ? bits != 0 : (bits ^ sign) - sign;
    memcpy(&narrow, &bits, sizeof narrow);
    return load_le(&(double){(double)narrow}, 8);
}

/* Appends values as the KV section has them. Strings become byte strings if one is not UTF-8. */
static int take_values(struct parser *p, struct value_type *type, uint64_t count, struct bytes *out,
                       struct error *err)
{
    bool are_strings = type->kv == KV_STRING;
    size_t width = type->kv == KV_BOOL ? 1 : 8;
    REQUIRE(range_fits(p->out->kv.section.size, count * width, MAX_HEADER_SIZE), err, TOO_LARGE);
    for (uint64_t i = 0, bits; i < count; i++) {
        struct span text;
        if (are_strings) {
            TRY(take_string(p, UINT32_MAX, &text, err));
            bytes_counted(out, text, 4);
            type->kv = utf8_valid(text) ? type->kv : KV_BYTES;
        } else {
            TRY(take_number(p, type->width, &bits, err));
            bytes_number(out, widen(*type, bits), width);
        }
    }
    return bytes_check(out, err);
}

static int add_entry(struct parser *p, struct value_type type, bool is_array, uint64_t count,
                     struct error *err)
{
    AUTO_BYTES struct bytes value = {0};
    struct kv_list *kv = &p->out->kv;
    size_t keys = json_object_size(kv->places);
    REQUIRE(keys < MAX_KEYS, err, "there are more keys than the limit of %d", MAX_KEYS);
    kv_put_tag(&value, type.kv, is_array, count);
    TRY(take_values(p, &type, count, &value, err));
    value.data[is_array] = type.kv;
    TRY(kv_list_add(kv, bytes_span(&p->key), bytes_span(&value), err));
    REQUIRE(json_object_size(kv->places) > keys, err, "the key is there twice");
    return 0;
}

/* The KV section has no arrays of arrays, so those of KEY become KEY[0], KEY[1] and so on. */
static int take_entry(struct parser *p, struct value_type type, unsigned depth, struct error *err)
{
    size_t key_size = p->key.size;
    uint64_t count;
    TRY(bytes_check(&p->key, err));
    if (type.kv != KV_ARRAY)
        return add_entry(p, type, false, 1, err);
    REQUIRE(depth < MAX_NESTING, err, "arrays nest deeper than the limit of %d", MAX_NESTING);
    TRY(take_type(p, &type, err));
    TRY(take_number(p, 8, &count, err));
    TRY(expect(p, size_mul(count, type.width), err));
    if (type.kv != KV_ARRAY || !count)
        return add_entry(p, count || type.kv != KV_ARRAY ? type : value_types[0], true, count, err);
    for (uint64_t i = 0; i < count; i++) {
        p->key.size = key_size;
        bytes_printf(&p->key, "[%" PRIu64 "]", i);
        TRY(take_entry(p, type, depth + 1, err));
    }
    return 0;
}

static int take_metadata(struct parser *p, struct error *err)
{
    struct value_type type;
    struct span key;
    TRY(take_string(p, UINT16_MAX, &key, err));
    p->key.size = 0;
    bytes_put(&p->key, key);
    if (take_type(p, &type, err) != 0 || take_entry(p, type, 0, err) != 0)
        return fail_within(err, "metadata '%.*s'", SPAN_FORMAT(bytes_span(&p->key)));
    return 0;
}

static int take_tensor(struct parser *p, struct error *err)
{
    struct gguf_tensor tensor = {0};
    uint64_t number;
    TRY(take_string(p, UINT16_MAX, &tensor.name, err));
    REQUIRE(tensor.name.size, err, "a tensor has an empty name");
    if (!(tensor.name.data = arena_copy(&p->out->names, tensor.name)))
        return fail_memory(err);
    TRY(take_number(p, 4, &number, err));
    REQUIRE(number <= GGUF_MAX_RANK, err, "tensor %.*s has more axes than the limit of %d",
            SPAN_FORMAT(tensor.name), GGUF_MAX_RANK);
    tensor.rank = (uint32_t)number;
    for (uint32_t axis = tensor.rank; axis-- > 0;)
        TRY(take_number(p, 8, &tensor.shape[axis], err));
    TRY(take_number(p, 4, &number, err));
    tensor.type = (uint32_t)number;
    TRY(take_number(p, 8, &tensor.offset, err));
    LIST_ADD(&p->out->tensors, tensor);
    return bytes_check(&p->out->tensors, err);
}

/* Nothing but the version shows the byte order. */
static int take_version(struct parser *p, struct error *err)
{
    uint64_t start;
    TRY(take_number(p, 8, &start, err));
    uint32_t version = (uint32_t)(start >> 32);
    p->out->is_big_endian = version && !(version & 0xFFFF);
    version = p->out->is_big_endian ? __builtin_bswap32(version) : version;
    REQUIRE(version == 2 || version == 3, err,
            "GGUF version %" PRIu32 " is not supported, only 2 and 3; convert the model again",
            version);
    return 0;
}

int gguf_header_read(struct source *file, struct gguf_header *out, struct error *err)
{
    __attribute__((cleanup(parser_free))) struct parser p = {file, .out = out};
    uint64_t tensors;
    uint64_t keys;
    uint64_t alignment = DEFAULT_ALIGNMENT;
    TRY(take_version(&p, err));
    TRY(take_number(&p, 8, &tensors, err));
    TRY(take_number(&p, 8, &keys, err));
    REQUIRE(tensors <= MAX_TENSORS && keys <= MAX_KEYS, err,
            "the GGUF file has more than the limit of %d tensors or %d keys", MAX_TENSORS,
            MAX_KEYS);
    for (; keys; keys--)
        TRY(take_metadata(&p, err));
    for (; tensors; tensors--)
        TRY(take_tensor(&p, err));
    struct kv_entry entry;
    if (kv_find(bytes_span(&out->kv.section), "general.alignment", &entry))
        REQUIRE(kv_number(&entry, &alignment) && alignment && alignment <= UINT32_MAX, err,
                "general.alignment is not a positive 32-bit number");
    out->data_start = round_up(p.position, alignment);
    return 0;
}
