#include "codec/format/address.h"

#include "codec/format/quantization.h"

void dense_strides(uint8_t order, const uint64_t *shape, uint32_t rank, int64_t *strides)
{
    uint64_t stride = 1;
    for (uint32_t step = 0; step < rank; step++) {
        uint32_t axis = order == LAYOUT_COLUMN_MAJOR ? step : rank - 1 - step;
        strides[axis] = (int64_t)min_u64(stride, INT64_MAX);
        stride = size_mul(stride, shape[axis]);
    }
}

bool strides_are_dense(uint8_t order, const uint64_t *shape, uint32_t rank, const int64_t *strides)
{
    int64_t dense[MAX_RANK];
    dense_strides(order, shape, rank, dense);
    for (uint32_t axis = 0; axis < rank; axis++)
        if (shape[axis] > 1 && strides[axis] != dense[axis])
            return false;
    return true;
}

void strides_reach(const int64_t *strides, const uint64_t *shape, uint32_t rank, int128 reach[2])
{
    for (uint32_t axis = 0; axis < rank; axis++) {
        bool backward = strides[axis] < 0;
        uint64_t step = backward ? -(uint64_t)strides[axis] : (uint64_t)strides[axis];
        int128 distance = size_mul(step, shape[axis] - 1);
        reach[!backward] += backward ? -distance : distance;
    }
}

void addressing_plan(const struct descriptor *d, struct addressing *plan)
{
    uint64_t stored[MAX_RANK];
    plan->d = d;
    if (d->layout == LAYOUT_TILED) {
        tiled_plan(d, plan);
    } else if (d->layout == LAYOUT_STRIDED) {
        memcpy(plan->strides, d->strides, d->rank * sizeof *d->strides);
    } else {
        quantization_stored_shape(d, stored);
        dense_strides(d->layout, stored, d->rank, plan->strides);
    }
}

static int64_t axis_term(const struct addressing *plan, uint32_t axis, uint64_t position)
{
    const struct descriptor *d = plan->d;
    int64_t term = 0;
    if (d->layout == LAYOUT_MORTON)
        return morton_term(d, axis, position);
    for (uint32_t level = 0; level < d->tile_levels; level++) {
        uint64_t tile = d->tiles[level].shape[axis];
        term += (int64_t)(position / tile) * plan->tile_strides[level][axis];
        position %= tile;
    }
    return term + (int64_t)position * plan->strides[axis];
}

int64_t address_of(const struct addressing *plan, const uint64_t *index)
{
    int64_t address = 0;
    if (plan->d->layout == LAYOUT_HILBERT)
        return hilbert_address(plan->d, index);
    for (uint32_t axis = 0; axis < plan->d->rank; axis++)
        address += axis_term(plan, axis, index[axis]);
    return address;
}

void address_row(const struct addressing *plan, const uint64_t *index, size_t count, int64_t *out)
{
    const struct descriptor *d = plan->d;
    uint32_t last = d->rank - 1;
    if (d->layout == LAYOUT_HILBERT) {
        uint64_t moving[MAX_RANK];
        memcpy(moving, index, d->rank * sizeof *index);
        for (size_t i = 0; i < count; i++, moving[last]++)
            out[i] = hilbert_address(d, moving);
        return;
    }
    int64_t base = address_of(plan, index) - axis_term(plan, last, index[last]);
    for (size_t i = 0; i < count; i++)
        out[i] = base + axis_term(plan, last, index[last] + i);
}

bool addressing_is_dense(const struct addressing *plan, uint8_t order)
{
    const struct descriptor *d = plan->d;
    return d->layout <= LAYOUT_STRIDED &&
           strides_are_dense(order, d->shape, d->rank, plan->strides);
}
