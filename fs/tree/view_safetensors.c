/* .views/safetensors/model.safetensors: every logical tensor, under its key. */
#include "codec/base/sort.h"
#include "codec/foreign/safetensors.h"
#include "codec/volume/kv.h"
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

static int describe(struct tree *tree, uint32_t index, struct model_tensor *out, struct error *err)
{
    struct foreign_tensor *foreign = &out->foreign;
    struct logical logical;
    TRY(values_describe(tree->values, index, &logical, err));
    const struct dtype *type = logical.type;
    if (!type || !type->safetensors)
        return 0;
    if (type->kind == KIND_FLOAT && type->bits < 8) {
        if (logical.count * type->bits % 8 == 0)
            TRY(values_find_stored(tree->values, index, LAYOUT_ROW_MAJOR, &out->ranges,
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
static int choose_tensors(struct tree *tree, struct bytes *order, struct error *err)
{
    for (uint32_t index = 0, count = tree->volume->count; index < count;) {
        __attribute__((cleanup(model_tensor_free))) struct model_tensor tensor = {0};
        const struct item *item = volume_item(tree->volume, index);
        TRY(interrupt_check(err));
        TRY(describe(tree, index, &tensor, err));
        if (tensor.foreign.type) {
            struct pair ranked = {rank_in_file(&tensor.foreign, index), index};
            LIST_ADD(order, ranked);
        }
        index = tensor.foreign.type || item->flags & ITEM_DAMAGED ? item->end : index + 1;
    }
    sort_pairs(LIST_ITEMS(struct pair, order), LIST_COUNT(struct pair, order));
    return bytes_check(order, err);
}

/* transformers wants a "format", and the absence of a KV section is no reason to fail it. */
static int begin_header(struct tree *tree, struct bytes *header, struct error *err)
{
    AUTO(json_decref) json_t *metadata = json_object();
    struct kv_entry entry;
    bool has_config = false;
    for (struct cursor entries = kv_begin(volume_kv(tree->volume)); kv_next(&entries, &entry);) {
        has_config |= span_is(entry.key, KV_FILE_PREFIX "config.json");
        if (entry.type == KV_STRING && !entry.is_array &&
            json_object_setn_new(metadata, (const char *)entry.key.data, entry.key.size,
                                 json_from_text(kv_content(&entry))))
            return fail_memory(err);
    }
    if (has_config && !json_object_get(metadata, "format"))
        TRY(json_put(metadata, "format", json_string("pt"), err));
    return safetensors_begin_header(metadata, header, err);
}

static int add_tensor(struct tree *tree, uint32_t index, struct bytes *header, struct regions *data,
                      struct error *err)
{
    __attribute__((cleanup(model_tensor_free))) struct model_tensor tensor = {0};
    AUTO_BYTES struct bytes key = {0};
    volume_key(tree->volume, index, &key);
    TRY(bytes_check(&key, err));
    TRY(describe(tree, index, &tensor, err));
    if (!tensor.foreign.type || !utf8_valid(bytes_span(&key)) ||
        span_is(bytes_span(&key), SAFETENSORS_METADATA))
        return 0;
    tensor.foreign.offset = data->source.size;
    TRY(safetensors_add_entry(bytes_span(&key), &tensor.foreign, header, err));
    return tensor.packed ? values_add_stored(tree->values, &tensor.ranges, data, err)
                         : values_add_regions(tree->values, index, tensor.foreign.type, data, err);
}

static int build_model(struct tree *tree, struct regions **out, struct error *err)
{
    AUTO(regions_free) struct regions *file = NULL;
    AUTO_BYTES struct bytes order = {0};
    AUTO_BYTES struct bytes header = {0};
    struct regions *data;
    TRY(regions_new(&file, err));
    TRY(regions_new(&data, err));
    TRY(regions_own(file, &data->source, err));
    TRY(choose_tensors(tree, &order, err));
    TRY(begin_header(tree, &header, err));
    LIST_EACH(const struct pair, tensor, &order)
        TRY(add_tensor(tree, (uint32_t)tensor->value, &header, data, err));
    TRY(safetensors_end_header(PAGE, &header, err));

    TRY(regions_add_bytes(file, bytes_span(&header), err));
    LIST_EACH(const struct region, region, &data->list)
        TRY(regions_add_range(file, region->source, region->size, region->offset, err));
    *out = TAKE(file);
    return 0;
}

/* A server without a listing never ends, so its model is what has been named by first use. */
bool model_exists(const struct tree *tree)
{
    return !tree->volume->growing || tree->volume->feed->demand;
}

int model_content(struct tree *tree, struct regions **out, struct error *err)
{
    LOCK(&tree->model.mutex);
    if (!tree->model.regions)
        TRY(build_model(tree, &tree->model.regions, err));
    *out = tree->model.regions;
    return 0;
}
