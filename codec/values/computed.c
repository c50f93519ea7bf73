/* An item's values as a source, computed for each range that is read. */
#include "codec/values/numbers.h"
#include "codec/values/tensor.h"
#include "codec/values/values.h"

#define CHUNK (256 * KIB) /* Elements decoded at a time. */

struct computed {
    struct source source;
    struct values *values;
    uint32_t index;
    const struct dtype *type;
};

static int compute(const struct tensor *tensor, const struct dtype *type, uint64_t first,
                   size_t count, void *out, struct error *err)
{
    const struct dtype *own = tensor_type(&tensor->d);
    if (own == type)
        return tensor_read(tensor, first, count, out, NULL, err);
    AUTO(free) uint8_t *codes = NULL;
    NEW_RAW(codes, count * dtype_width(own), err);
    TRY(tensor_read(tensor, first, count, codes, NULL, err));
    convert_floats(own, codes, count, type, out);
    return 0;
}

/* Whole, aligned elements are decoded in place. Anything else goes through a copy. */
static int compute_bytes(const struct tensor *tensor, const struct dtype *type, uint8_t *out,
                         size_t size, uint64_t offset, struct error *err)
{
    size_t width = dtype_width(type);
    size_t count = divide_up(offset % width + size, width);
    if (count * width == size && (uintptr_t)out % width == 0)
        return compute(tensor, type, offset / width, count, out, err);
    AUTO(free) uint8_t *copy = NULL;
    NEW_RAW(copy, count * width, err);
    TRY(compute(tensor, type, offset / width, count, copy, err));
    memcpy(out, copy + offset % width, size);
    return 0;
}

static int computed_read(struct source *source, void *out, size_t size, uint64_t offset,
                         struct error *err)
{
    struct computed *computed = (struct computed *)source;
    AUTO(free) struct tensor *tensor = NULL;
    TRY(tensor_open(computed->values, computed->index, &tensor, err));
    for (size_t done = 0, piece; done < size; done += piece) {
        piece = min_u64(size - done, CHUNK * dtype_width(computed->type));
        if (compute_bytes(tensor, computed->type, (uint8_t *)out + done, piece, offset + done, err))
            return volume_blame(tensor->volume, tensor->index, err);
    }
    return 0;
}

static const struct source_ops computed_ops = {.read = computed_read, .close = source_free};

int values_add_regions(struct values *values, uint32_t index, const struct dtype *type,
                       struct regions *out, struct error *err)
{
    AUTO_BYTES struct bytes ranges = {0};
    struct logical logical;
    bool stored = false;
    TRY(values_describe(values, index, &logical, err));
    REQUIRE(logical.type, err, "the item has no defined values");
    if (type == logical.type && type->bits >= 8)
        TRY(values_find_stored(values, index, LAYOUT_ROW_MAJOR, &ranges, &stored, err));
    if (stored)
        return regions_add_slices(out, &ranges, err);

    struct computed *computed;
    NEW(computed, 1, err);
    source_init(&computed->source, &computed_ops, logical.count * dtype_width(type));
    computed->values = values;
    computed->index = index;
    computed->type = type;
    return regions_add_whole(out, &computed->source, err);
}
