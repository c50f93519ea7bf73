/* A PyTorch checkpoint: a zip with a pickle, and a member for each storage that it refers to. What
 * the pickle's dictionaries and lists hold is named by its path through them. */
#include <limits.h>

#include "codec/foreign/archive.h"
#include "codec/foreign/torch_tensor.h"

#define MAX_PICKLE_SIZE (128 * MIB)
#define MAX_TEXT_SIZE (64 * MIB) /* Of all names and plain values. */

enum { MAX_NESTING = 64, MAX_ENTRIES = 1 << 19, LONGEST_GLOBAL = 64 };

/* An object may be in many places, so a small pickle can spell a huge tree. A first walk only
 * measures it. */
struct checkpoint {
    struct archive *archive;
    struct bytes pickle;
    struct arena objects;
    json_t *members; /* Their numbers, by their names within the checkpoint's folder. */
    bool is_big_endian;

    bool is_measuring;
    uint64_t entries, text_size;
    struct bytes path;
};

static void checkpoint_free(struct checkpoint *c)
{
    bytes_free(&c->pickle);
    arena_free(&c->objects);
    json_decref(c->members);
    bytes_free(&c->path);
}

static struct zip_member *find_member(const struct checkpoint *c, struct span name)
{
    const json_t *number = json_find(c->members, name);
    return number ? LIST_ITEMS(struct zip_member, &c->archive->zip.members) +
                        json_integer_value(number)
                  : NULL;
}

static int index_members(struct checkpoint *c, struct span pickle_name, struct error *err)
{
    struct span folder = span_split(&pickle_name, '/');
    uint64_t number = 0;
    c->members = json_object();
    LIST_EACH(const struct zip_member, member, &c->archive->zip.members) {
        struct span name = member->name;
        number++;
        if (!span_equal(span_split(&name, '/'), folder) || !name.size)
            continue;
        REQUIRE(!find_member(c, name), err, "the zip has two members %.*s",
                SPAN_FORMAT(member->name));
        TRY(json_put_span(c->members, name, json_from_u64(number - 1), err));
    }
    return 0;
}

static int read_byte_order(struct checkpoint *c, struct error *err)
{
    const struct zip_member *member = find_member(c, span_of("byteorder"));
    AUTO_BYTES struct bytes order = {0};
    if (!member)
        return 0;
    TRY(zip_append(member, sizeof "little", &order, err));
    c->is_big_endian = span_is(bytes_span(&order), "big");
    REQUIRE(c->is_big_endian || span_is(bytes_span(&order), "little"), err,
            "the checkpoint's byte order is neither little nor big");
    return 0;
}

/* What is saved by itself is named for the file. */
static struct span name_here(const struct checkpoint *c)
{
    struct span file = c->archive->name;
    const uint8_t *dot = memrchr(file.data, '.', file.size);
    if (c->path.size)
        return bytes_span(&c->path);
    return dot && dot > file.data ? span_at(file.data, (size_t)(dot - file.data)) : file;
}

static int add_tensor(struct checkpoint *c, struct torch_tensor *tensor, struct error *err)
{
    struct foreign_tensor *foreign = &tensor->foreign;
    AUTO_BYTES struct bytes name = {0};
    uint64_t start;
    REQUIRE(tensor->storage.size <= NAME_MAX, err, "the key of its storage is too long");
    bytes_printf(&name, "data/%.*s", SPAN_FORMAT(tensor->storage));
    TRY(bytes_check(&name, err));
    struct zip_member *storage = find_member(c, bytes_span(&name));
    REQUIRE(storage && storage->data.size >= tensor->storage_size, err,
            "its storage %s is missing from the zip, or too short", (const char *)name.data);
    TRY(zip_place(c->archive->builder, c->archive->name, storage, &foreign->source, &start, err));
    foreign->offset += start;
    foreign->big_endian = c->is_big_endian && foreign->type->bits > 8;
    return foreign_add(c->archive->builder, name_here(c), foreign, err);
}

/* Protocol 2 has no bytes, and spells them as a call that encodes a string as Latin-1. */
static const struct pickled *latin1_of(const struct pickled *object)
{
    const struct pickled *arguments = pickled_item(object, 1);
    return pickled_is_call(object, "_codecs", "encode") &&
                   pickled_item(arguments, 0)->kind == PICKLE_STRING &&
                   pickled_is_string(pickled_item(arguments, 1), "latin1")
               ? pickled_item(arguments, 0)
               : NULL;
}

/* Its type in the KV section, or 0. */
static uint8_t scalar_type(const struct pickled *object)
{
    static const uint8_t types[] = {
        [PICKLE_BOOL] = KV_BOOL,     [PICKLE_INTEGER] = KV_INT64, [PICKLE_UNSIGNED] = KV_UINT64,
        [PICKLE_FLOAT] = KV_FLOAT64, [PICKLE_STRING] = KV_STRING, [PICKLE_BYTES] = KV_BYTES};
    return object->kind < COUNT_OF(types) ? types[object->kind] : latin1_of(object) ? KV_BYTES : 0;
}

static struct span text_of(const struct pickled *object)
{
    const struct pickled *latin1 = latin1_of(object);
    bool has_text = object->kind == PICKLE_STRING || object->kind == PICKLE_BYTES;
    return latin1 ? latin1->text : has_text ? object->text : span_of("");
}

static void put_latin1(struct span text, struct bytes *out)
{
    AUTO_BYTES struct bytes decoded = {0};
    for (struct cursor in = {text, false}; in.rest.size;) {
        uint64_t code = cursor_number(&in, 1);
        if (code >= 0x80 && in.rest.size)
            code = code << 6 | (cursor_number(&in, 1) & 0x3F);
        bytes_number(&decoded, code, 1);
    }
    bytes_counted(out, bytes_span(&decoded), 4);
    out->failed |= decoded.failed;
}

/* `count` items of one type. Strings become byte strings if one is not UTF-8. */
static int add_values(struct checkpoint *c, const struct pickle_item *item, uint32_t count,
                      bool is_array, struct error *err)
{
    AUTO_BYTES struct bytes value = {0};
    struct kv_list *kv = &c->archive->kv;
    size_t keys = json_object_size(kv->places);
    uint8_t type = count ? scalar_type(item->value) : KV_INT64;
    kv_put_tag(&value, type, is_array, count);
    for (; item; item = item->next) {
        if (latin1_of(item->value))
            put_latin1(text_of(item->value), &value);
        else if (type == KV_STRING || type == KV_BYTES)
            bytes_counted(&value, item->value->text, 4);
        else
            bytes_number(&value, item->value->bits, type == KV_BOOL ? 1 : 8);
        type = type != KV_STRING || utf8_valid(item->value->text) ? type : KV_BYTES;
    }
    TRY(bytes_check(&value, err));
    value.data[is_array] = type;
    if (utf8_valid(name_here(c)))
        TRY(kv_list_add(kv, name_here(c), bytes_span(&value), err));
    return json_object_size(kv->places) > keys
               ? 0
               : archive_leave_out(c->archive, name_here(c), err,
                                   "a value whose name is taken, or is not UTF-8");
}

static int leave_out(struct checkpoint *c, const struct pickled *object, struct error *err)
{
    const struct pickled *global = object->kind >= PICKLE_CALL ? pickled_item(object, 0) : object;
    struct span module = text_of(pickled_item(global, 0));
    struct span name = text_of(pickled_item(global, 1));
    module.size = min_u64(module.size, LONGEST_GLOBAL);
    name.size = min_u64(name.size, LONGEST_GLOBAL);
    if (global->kind == PICKLE_GLOBAL)
        return archive_leave_out(
            c->archive, name_here(c), err, "%.*s.%.*s%s", SPAN_FORMAT(module), SPAN_FORMAT(name),
            c->path.size ? "" : "; to get a module's tensors, save its state_dict()");
    return archive_leave_out(c->archive, name_here(c), err, "%s",
                             object->is_marked             ? "a container inside itself"
                             : object->kind == PICKLE_SET  ? "a set"
                             : object->kind == PICKLE_HUGE ? "an integer of more than 64 bits"
                                                           : "an object");
}

static int add_leaf(struct checkpoint *c, struct pickled *object, struct error *err)
{
    struct torch_tensor tensor;
    const char *instead;
    if (object->kind == PICKLE_NONE)
        return 0;
    if (scalar_type(object))
        return add_values(c, &(struct pickle_item){object, NULL}, 1, false, err);
    if (torch_tensor_of(object, &tensor, &instead, err) != 0 ||
        (tensor.foreign.type && add_tensor(c, &tensor, err) != 0))
        return fail_within(err, "tensor %.*s", SPAN_FORMAT(name_here(c)));
    if (tensor.foreign.type)
        return 0;
    return instead ? archive_leave_out(c->archive, name_here(c), err, "%s", instead)
                   : leave_out(c, object, err);
}

static int walk(struct checkpoint *c, struct pickled *object, unsigned depth, struct error *err);

static int walk_member(struct checkpoint *c, const struct pickled *key, struct pickled *value,
                       unsigned depth, struct error *err)
{
    size_t size = c->path.size;
    bytes_fill(&c->path, '.', depth > 0);
    if (key->kind == PICKLE_STRING)
        bytes_put(&c->path, key->text);
    else if (key->kind == PICKLE_INTEGER)
        bytes_printf(&c->path, "%" PRId64, (int64_t)key->bits);
    else
        bytes_fill(&c->path, '?', 1);
    TRY(bytes_check(&c->path, err));
    if (c->is_measuring || key->kind == PICKLE_STRING || key->kind == PICKLE_INTEGER)
        TRY(walk(c, value, depth + 1, err));
    else
        TRY(archive_leave_out(c->archive, name_here(c), err, "its key is no string or integer"));
    c->path.size = size;
    return 0;
}

static int walk_dictionary(struct checkpoint *c, const struct pickle_item *key, unsigned depth,
                           struct error *err)
{
    for (; key && key->next; key = key->next->next)
        TRY(walk_member(c, key->value, key->next->value, depth, err));
    return 0;
}

/* A list of plain values of one type is one value. */
static int walk_list(struct checkpoint *c, const struct pickled *list, unsigned depth,
                     struct error *err)
{
    uint8_t type = list->count ? scalar_type(list->first->value) : KV_INT64;
    struct pickled position = {PICKLE_INTEGER, .bits = 0};
    for (const struct pickle_item *item = list->first; item && type; item = item->next) {
        type = scalar_type(item->value) == type ? type : 0;
        c->text_size += c->is_measuring ? 8 + text_of(item->value).size : 0;
    }
    if (type)
        return c->is_measuring ? 0 : add_values(c, list->first, list->count, true, err);
    for (const struct pickle_item *item = list->first; item; item = item->next, position.bits++)
        TRY(walk_member(c, &position, item->value, depth, err));
    return 0;
}

static int check_limits(const struct checkpoint *c, unsigned depth, struct error *err)
{
    REQUIRE(depth <= MAX_NESTING, err, "the checkpoint nests deeper than the limit of %d",
            MAX_NESTING);
    REQUIRE(c->entries <= MAX_ENTRIES && c->text_size <= MAX_TEXT_SIZE, err,
            "the checkpoint is over the limit of %d entries, or 64 MiB of names and plain values",
            MAX_ENTRIES);
    return 0;
}

static int walk(struct checkpoint *c, struct pickled *object, unsigned depth, struct error *err)
{
    if (pickled_is_call(object, "torch", "Size") && pickled_item(object, 1)->count)
        object = pickled_item(object, 1)->first->value;
    bool is_list = object->kind == PICKLE_LIST || object->kind == PICKLE_TUPLE;
    bool is_made = (pickled_is_call(object, "collections", "OrderedDict") &&
                    !pickled_item(object, 1)->count) ||
                   pickled_is_call(object, "collections", "defaultdict");
    c->entries += c->is_measuring;
    c->text_size += c->is_measuring ? c->path.size + text_of(object).size : 0;
    TRY(check_limits(c, depth, err));
    if (object->is_marked || (!is_list && !is_made && object->kind != PICKLE_DICT))
        return c->is_measuring ? 0 : add_leaf(c, object, err);
    object->is_marked = true;
    TRY(is_list
            ? walk_list(c, object, depth, err)
            : walk_dictionary(c, is_made ? object->first->next->next : object->first, depth, err));
    object->is_marked = false;
    return 0;
}

/* PyTorch can be told to write no checksums, and then writes 0. */
static int read_pickle(struct checkpoint *c, const struct zip_member *pickle, struct pickled **out,
                       struct error *err)
{
    REQUIRE(pickle->data.size <= MAX_PICKLE_SIZE, err, "it is over the limit of 128 MiB");
    if (!zip_is_deflated(pickle) && pickle->data.crc)
        TRY(slice_check_crc(pickle->data.stored, pickle->data.crc, err));
    TRY(zip_append(pickle, pickle->data.size, &c->pickle, err));
    return pickle_read(bytes_span(&c->pickle), &c->objects, out, err);
}

int checkpoint_read(struct archive *archive, const struct zip_member *pickle, struct error *err)
{
    __attribute__((cleanup(checkpoint_free))) struct checkpoint c = {archive, .is_measuring = true};
    struct pickled *top;
    TRY(index_members(&c, pickle->name, err));
    TRY(read_byte_order(&c, err));
    if (read_pickle(&c, pickle, &top, err) != 0)
        return fail_within(err, "%.*s", SPAN_FORMAT(pickle->name));
    TRY(walk(&c, top, 0, err));
    TRY(check_limits(&c, 0, err));
    c.is_measuring = false;
    return walk(&c, top, 0, err);
}
