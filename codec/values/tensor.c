/* The logical values of one tensor: find the elements, fetch them, dequantize them. */
#include "codec/values/tensor.h"

#include <assert.h>

#include "codec/format/layout.h"

const struct dtype *tensor_type(const struct descriptor *d)
{
    return d->flags & HAS_QUANTIZATION ? dtype_by_tag(DTYPE_FLOAT32) : descriptor_type(d);
}

struct array tensor_data(const struct tensor *tensor)
{
    return array_of_data(tensor->volume, tensor->item, &tensor->d);
}

void unravel(uint64_t position, const uint64_t *shape, uint32_t rank, uint64_t *index)
{
    for (uint32_t axis = rank; axis-- > 0; position /= shape[axis])
        index[axis] = position % shape[axis];
}

void advance_index(uint64_t *index, const uint64_t *shape, uint32_t rank, uint64_t count)
{
    for (uint32_t axis = rank; axis-- > 0; count = 1) {
        index[axis] += count;
        if (index[axis] < shape[axis])
            return;
        index[axis] = 0;
    }
}

void dense_positions(const struct addressing *plan, uint64_t first, size_t count,
                     int64_t *positions)
{
    const struct descriptor *d = plan->d;
    uint64_t index[MAX_RANK];
    assert(d->rank); /* A scalar is contiguous. */
    unravel(first, d->shape, d->rank, index);
    for (size_t done = 0, run; done < count; done += run) {
        run = min_u64(count - done, d->shape[d->rank - 1] - index[d->rank - 1]);
        address_row(plan, index, run, positions + done);
        advance_index(index, d->shape, d->rank, run);
    }
}

/* Leaves `*positions` NULL if they are just first, first + 1, and so on. */
static int find_positions(const struct tensor *tensor, uint64_t first, size_t count,
                          int64_t **positions, struct error *err)
{
    const struct descriptor *d = &tensor->d;
    if (layout_is_sparse(d->layout) || d->layout == LAYOUT_BLOCK_PAGED) {
        NEW_RAW(*positions, count, err);
        return (d->layout == LAYOUT_BLOCK_PAGED ? paged_positions : sparse_positions)(
            tensor, first, count, *positions, err);
    }
    struct addressing plan;
    addressing_plan(d, &plan);
    if (addressing_is_dense(&plan, LAYOUT_ROW_MAJOR))
        return 0;
    NEW_RAW(*positions, count, err);
    dense_positions(&plan, first, count, *positions);
    return 0;
}

int tensor_gather(const struct tensor *tensor, uint64_t first, size_t count, void *out,
                  bool *stored, struct error *err)
{
    struct array data = tensor_data(tensor);
    AUTO(free) int64_t *positions = NULL;
    AUTO(free) uint8_t *codes = NULL;
    TRY(find_positions(tensor, first, count, &positions, err));
    if (tensor->d.flags & HAS_QUANTIZATION)
        NEW_RAW(codes, count * dtype_width(data.type), err);
    void *raw = codes ? codes : out;
    TRY(positions ? array_gather(&data, positions, count, raw, err)
                  : array_read(&data, (int64_t)first, count, raw, err));
    for (size_t i = 0; stored && positions && i < count; i++)
        stored[i] = positions[i] != ABSENT;
    return codes ? dequantize(tensor, first, count, codes, positions, out, err) : 0;
}

int tensor_read(const struct tensor *tensor, uint64_t first, size_t count, void *out, bool *stored,
                struct error *err)
{
    const struct descriptor *d = &tensor->d;
    struct gguf_type gguf;
    if (stored)
        memset(stored, true, count);
    if (d->layout == LAYOUT_COMPOSITE)
        return merge_members(tensor, first, count, out, err);
    if (gguf_layout_of(d, &gguf))
        return gguf_read(tensor, &gguf, first, count, out, err);
    if (is_transposed(d))
        return transposed_read(tensor, first, count, out, err);
    if (d->layout == LAYOUT_BLOCK_PAGED) {
        size_t width = dtype_width(tensor_type(d));
        size_t all = count;
        TRY(paged_used(tensor, first, all, &count, err));
        memset((uint8_t *)out + count * width, 0, (all - count) * width);
        if (!count)
            return 0;
    }
    return tensor_gather(tensor, first, count, out, stored, err);
}
