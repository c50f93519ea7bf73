/* A generated file of .views/safetensors: logical tensors, each under its key. */
#include "codec/base/sort.h"
#include "codec/foreign/safetensors.h"
#include "codec/volume/annex.h"
#include "fs/tree/node.h"

#define PAGE 4096
#define LARGE MIB

struct model_tensor {
    struct foreign_tensor foreign; /* Without a type if the item has no place in the model. */
    bool packed;                   /* float4 or float6, as stored: in `ranges`. */
    struct bytes ranges;
};

static void model_tensor_free(struct model_tensor *tensor)
{
    bytes_free(&tensor->ranges);
}

/* What was quantized comes back in the type that it had, so that a model loads as it did. */
static const struct dtype *type_of(const struct item *item, const struct logical *logical)
{
    return logical->type && item_original(item) ? item_original(item) : logical->type;
}

static int describe(const struct branch *branch, uint32_t index, struct model_tensor *out,
                    struct error *err)
{
    struct foreign_tensor *foreign = &out->foreign;
    struct logical logical;
    TRY(values_describe(branch->values, index, &logical, err));
    const struct dtype *type = type_of(volume_item(branch->volume, index), &logical);
    if (!type || !type->safetensors)
        return 0;
    if (type->kind == KIND_FLOAT && type->bits < 8) {
        if (logical.count * type->bits % 8 == 0)
            TRY(values_find_stored(branch->values, index, LAYOUT_ROW_MAJOR, &out->ranges,
                                   &out->packed, err));
        type = out->packed ? type : dtype_by_tag(DTYPE_FLOAT32);
    }
    foreign->type = type;
    foreign->rank = logical.rank;
    memcpy(foreign->shape, logical.shape, logical.rank * sizeof *logical.shape);
    foreign->size =
        out->packed ? packed_size(type->bits, logical.count) : logical.count * dtype_width(type);
    return 0;
}

/* The format allows no padding, so order has to do the aligning. Whole pages go first, where they
 * stay on pages, as the fastest data path needs; then wider elements before narrower ones. */
static uint64_t rank_in_file(const struct foreign_tensor *tensor, uint32_t index)
{
    uint64_t class = tensor->size % PAGE == 0
                         ? 0
                         : 2 * (32 - dtype_width(tensor->type)) + (tensor->size < LARGE);
    return class << 32 | index;
}

/* A merged composite counts as one tensor. One without values gives its members. */
static int choose_tensors(const struct branch *branch, uint32_t index, uint32_t end,
                          uint8_t unwanted, struct bytes *order, struct error *err)
{
    while (index < end) {
        __attribute__((cleanup(model_tensor_free))) struct model_tensor tensor = {0};
        const struct item *item = volume_item(branch->volume, index);
        TRY(interrupt_check(err));
        if (!(item->flags & unwanted))
            TRY(describe(branch, index, &tensor, err));
        if (tensor.foreign.type) {
            struct pair ranked = {rank_in_file(&tensor.foreign, index), index};
            LIST_ADD(order, ranked);
        }
        index = tensor.foreign.type || item->flags & ITEM_DAMAGED ? item->end : index + 1;
    }
    return bytes_check(order, err);
}

/* Without a kept `file`, the model has every tensor that is in none. */
static int order_tensors(const struct branch *branch, const struct kept *file, struct bytes *order,
                         struct error *err)
{
    const struct volume *volume = branch->volume;
    if (!file)
        TRY(choose_tensors(branch, 0, volume->count, ITEM_KEPT, order, err));
    for (uint32_t i = 0; file && i < file->part_count; i++) {
        uint32_t index = kept_parts(volume, file)[i].item;
        TRY(choose_tensors(branch, index, volume_item(volume, index)->end, 0, order, err));
    }
    sort_pairs(LIST_ITEMS(struct pair, order), LIST_COUNT(struct pair, order));
    return 0;
}

/* transformers wants a "format", and the absence of a KV section is no reason to fail it. */
static int begin_header(const struct branch *branch, const struct kept *kept, struct bytes *header,
                        struct error *err)
{
    AUTO(json_decref) json_t *metadata = json_object();
    struct kv_entry entry;
    uint32_t config;
    struct span kv = kept && kept->metadata.size ? kept->metadata : volume_kv(branch->volume);
    for (struct cursor entries = kv_begin(kv); kv_next(&entries, &entry);) {
        if (entry.type == KV_STRING && !entry.is_array && !kv_is_own(&entry))
            TRY(json_put_span(metadata, entry.key, json_from_text(kv_content(&entry)), err));
    }
    if (shelf_find(branch, VOLUME_ROOT, span_of("config.json"), &config) &&
        !json_object_get(metadata, "format"))
        TRY(json_put(metadata, "format", json_string("pt"), err));
    return safetensors_begin_header(metadata, header, err);
}

static int add_tensor(const struct branch *branch, uint32_t index, bool by_name,
                      struct bytes *header, struct regions *data, struct error *err)
{
    __attribute__((cleanup(model_tensor_free))) struct model_tensor tensor = {0};
    AUTO_BYTES struct bytes key = {0};
    if (by_name)
        bytes_put(&key, item_name(volume_item(branch->volume, index)));
    else
        volume_key(branch->volume, index, &key);
    TRY(bytes_check(&key, err));
    TRY(interrupt_check(err));
    TRY(describe(branch, index, &tensor, err));
    if (!tensor.foreign.type || !utf8_valid(bytes_span(&key)) ||
        span_is(bytes_span(&key), SAFETENSORS_METADATA))
        return 0;
    tensor.foreign.offset = data->source.size;
    TRY(safetensors_add_entry(bytes_span(&key), &tensor.foreign, header, err));
    return tensor.packed
               ? regions_add_slices(data, &tensor.ranges, err)
               : values_add_regions(branch->values, index, tensor.foreign.type, data, err);
}

static int build_model(const struct branch *branch, const struct branch *tensors,
                       const struct kept *kept, struct regions **out, struct error *err)
{
    AUTO(regions_free) struct regions *file = NULL;
    AUTO_BYTES struct bytes order = {0};
    AUTO_BYTES struct bytes header = {0};
    struct regions *data;
    TRY(regions_new(&file, err));
    TRY(regions_new(&data, err));
    TRY(regions_own(file, &data->source, err));
    TRY(order_tensors(tensors, kept, &order, err));
    TRY(begin_header(branch, kept, &header, err));
    LIST_EACH(const struct pair, tensor, &order)
        TRY(add_tensor(tensors, (uint32_t)tensor->value, kept != NULL, &header, data, err));
    TRY(safetensors_end_header(PAGE, &header, err));

    TRY(regions_add_bytes(file, bytes_span(&header), err));
    LIST_EACH(const struct region, region, &data->list)
        TRY(regions_add_slice(file, (struct slice){region->source, region->offset, region->size},
                              err));
    *out = TAKE(file);
    return 0;
}

int model_content(struct node model, struct regions **out, struct error *err)
{
    struct shelf_entry *entry = shelf_at(model.branch, model.index);
    struct branch *tensors = model.branch;
    if (!entry->kept)
        TRY(branch_flatten(model.branch, &tensors, err));
    WAIT_LOCK(&entry->generating, UINT64_MAX, err);
    if (!entry->model)
        TRY(build_model(model.branch, tensors, entry->kept, &entry->model, err));
    *out = entry->model;
    return 0;
}
