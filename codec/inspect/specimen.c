#include "codec/inspect/specimen.h"

#include "codec/format/layout.h"

/* A tensor is vast if it is over both: seconds of work, and far sparser than pruned weights. */
#define VAST_COUNT ((uint64_t)1 << 30)
#define VAST_COUNT_PER_BYTE 256

void collection_free(struct collection *collection)
{
    values_free(collection->values);
    volume_close(collection->volume);
}

int specimen_blame(const struct specimen *specimen, struct error *err)
{
    struct span text = span_of(err->text);
    struct collection *collection = specimen->collection;
    if (!span_skip(&text, "item ")) /* A computed range has named it already. */
        volume_blame(collection->volume, specimen->index, err);
    if (err->code != EINTR && !atomic_exchange(&collection->failed, true))
        collection->fault = *err;
    return -1;
}

int specimen_open(struct collection *collection, uint32_t index, struct specimen *out,
                  struct error *err)
{
    *out = (struct specimen){.collection = collection, .index = index};
    if (values_describe(collection->values, index, &out->logical, err))
        return specimen_blame(out, err);
    if (!out->logical.type)
        return 0;
    out->count = out->logical.count;
    TRY(regions_new(&out->regions, err));
    return values_add_regions(collection->values, index, out->logical.type, out->regions, err)
               ? specimen_blame(out, err)
               : 0;
}

void specimen_free(struct specimen *specimen)
{
    regions_free(TAKE(specimen->regions));
}

int specimen_try_columns(struct specimen *specimen, struct error *err)
{
    AUTO_BYTES struct bytes ranges = {0};
    bool found = false;
    unsigned long_axes = 0; /* With fewer than two, the orders are the same. */
    for (uint32_t axis = 0; specimen->count && axis < specimen->logical.rank; axis++)
        long_axes += specimen->logical.shape[axis] > 1;
    if (long_axes > 1 && values_find_stored(specimen->collection->values, specimen->index,
                                            LAYOUT_COLUMN_MAJOR, &ranges, &found, err))
        return specimen_blame(specimen, err);
    if (!found || LIST_COUNT(struct slice, &ranges) != 1)
        return 0;
    const struct slice *range = LIST_ITEMS(struct slice, &ranges);
    specimen->order = ORDER_COLUMNS;
    specimen->stored =
        (struct array){range->source, {range->offset, range->size}, 0, specimen->logical.type};
    return 0;
}

int specimen_try_entries(struct specimen *specimen, struct error *err)
{
    const struct volume *volume = specimen->collection->volume;
    const struct item *item = volume_item(volume, specimen->index);
    struct descriptor d;
    item_decode(item, &d);
    if (!specimen->count || !layout_is_sparse(d.layout) || d.flags & HAS_QUANTIZATION ||
        d.type == DTYPE_E8M0) /* It has no zero. */
        return 0;
    if (values_verify(specimen->collection->values, specimen->index, err))
        return specimen_blame(specimen, err);
    specimen->order = ORDER_ENTRIES;
    specimen->count = d.nnz;
    specimen->stored = array_of_data(volume, item, &d);
    return 0;
}

uint64_t specimen_size(const struct specimen *specimen)
{
    const struct volume *volume = specimen->collection->volume;
    return volume_totals(volume, specimen->index, volume_item(volume, specimen->index)->end)
        .data_size;
}

bool specimen_is_vast(const struct specimen *specimen)
{
    return specimen->count > VAST_COUNT &&
           specimen->count / VAST_COUNT_PER_BYTE > specimen_size(specimen);
}

int specimen_read_into(const struct specimen *specimen, uint64_t first, size_t count, void *out,
                       struct error *err)
{
    size_t width = dtype_width(specimen->logical.type);
    TRY(interrupt_check(err));
    int result =
        specimen->order == ORDER_ROWS
            ? source_read(&specimen->regions->source, out, count * width, first * width, err)
            : array_read(&specimen->stored, (int64_t)first, count, out, err);
    return result ? specimen_blame(specimen, err) : 0;
}

int specimen_read(const struct specimen *specimen, uint64_t first, size_t count,
                  struct elements *out, struct error *err)
{
    TRY(elements_new(specimen->logical.type, count, out, err));
    return specimen_read_into(specimen, first, count, out->data, err);
}

uint64_t specimen_position(const struct specimen *specimen, uint64_t number)
{
    const struct logical *logical = &specimen->logical;
    uint64_t position = 0;
    if (specimen->order != ORDER_COLUMNS)
        return specimen->order == ORDER_ROWS ? number : NOT_SET;
    for (uint32_t axis = 0; axis < logical->rank; number /= logical->shape[axis++])
        position = position * logical->shape[axis] + number % logical->shape[axis];
    return position;
}
