/* The tensor is seen as [outer, axis, inner], where the elements along the axis lie side by side.
 */
#include "codec/transform/transposed.h"

#include "codec/format/address.h"
#include "codec/source/prefetch.h"
#include "codec/transform/coder.h"
#include "codec/values/tensor.h"

#define BAND_SIZE (16 * MIB)

enum { FEWEST_ROWS = 8 };

static struct block_memory memory = BLOCK_MEMORY(memory, 2 * BAND_SIZE + MIB, false, 0);

struct transposed {
    struct source source;
    struct blocks blocks;
    const struct item *item;
    struct array data;
    uint64_t row_size, slab_size; /* The bytes of [inner], and of [axis, inner]. */
};

static struct extent locate(struct source *source, uint64_t offset)
{
    const struct transposed *t = (const struct transposed *)source;
    struct extent band =
        block_of_size(BAND_SIZE - BAND_SIZE % t->row_size, t->slab_size, offset % t->slab_size);
    band.offset += offset - offset % t->slab_size;
    return band;
}

static int load(struct source *source, struct run *run, struct error *err)
{
    const struct transposed *t = (const struct transposed *)source;
    struct block *band = run_next(run);
    size_t width = dtype_width(t->data.type);
    size_t rows = band->size / t->row_size;
    size_t columns = t->row_size / width;
    AUTO(free) uint8_t *column = NULL;
    struct descriptor d;
    struct addressing plan;
    uint64_t index[MAX_RANK];
    item_decode(t->item, &d);
    addressing_plan(&d, &plan);
    unravel(band->entry.key / width, d.shape, d.rank, index);
    NEW_RAW(column, rows * width, err);
    TRY(block_allocate(band, err));
    for (size_t done = 0; done < columns; done++) {
        TRY(interrupt_check(err));
        TRY(array_read(&t->data, address_of(&plan, index), rows, column, err));
        for (size_t row = 0; row < rows; row++)
            element_copy(band->data, row * columns + done, column, row, width);
        advance_index(index, d.shape, d.rank, 1);
    }
    run_advance(run);
    return 0;
}

static int lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                struct error *err)
{
    return blocks_lend(&((struct transposed *)source)->blocks, size, offset, true, loan, err);
}

static void transposed_close(struct source *source)
{
    blocks_free(&((struct transposed *)source)->blocks);
    free(source);
}

/* Gives false if there is no such axis, or if bands would not help. */
static bool find_axis(const struct descriptor *d, uint64_t *length, uint64_t *inner)
{
    struct addressing plan;
    if (d->flags & HAS_QUANTIZATION || !descriptor_elements(d) ||
        (d->layout != LAYOUT_COLUMN_MAJOR && d->layout != LAYOUT_STRIDED))
        return false;
    addressing_plan(d, &plan);
    *inner = 1;
    for (uint32_t axis = d->rank; axis-- > 0; *inner *= *length) {
        *length = d->shape[axis];
        if (plan.strides[axis] == 1 && *length > 1)
            return *inner > 1 && *length >= FEWEST_ROWS && *length * *inner > CODER_PIECE &&
                   *inner * dtype_width(descriptor_type(d)) <= BAND_SIZE / FEWEST_ROWS;
    }
    return false;
}

int transposed_new(const struct volume *volume, uint32_t index, struct source **out,
                   struct error *err)
{
    static const struct source_ops ops = {
        .lend = lend, .reclaim = block_source_reclaim, .close = transposed_close};
    static const struct block_ops block_ops = {locate, load};
    struct tensor tensor = {.volume = volume, .item = volume_item(volume, index)};
    struct transposed *t;
    uint64_t length;
    uint64_t inner;
    *out = NULL;
    item_decode(tensor.item, &tensor.d);
    if (!find_axis(&tensor.d, &length, &inner))
        return 0;
    NEW(t, 1, err);
    t->blocks = (struct blocks){&t->source, &block_ops, &memory, {0}};
    t->item = tensor.item;
    t->data = tensor_data(&tensor);
    t->row_size = inner * dtype_width(t->data.type);
    t->slab_size = length * t->row_size;
    source_init(&t->source, &ops, descriptor_elements(&tensor.d) * dtype_width(t->data.type));
    *out = &t->source;
    return 0;
}
