#include "codec/values/sparse.h"

int coo_walk(const struct tensor *tensor, struct visitor visitor, struct error *err)
{
    const struct descriptor *d = &tensor->d;
    uint64_t index[MAX_RANK] = {0};
    struct scan indices;
    scan_begin(&indices, array_of(tensor->volume, tensor->item, 1, DTYPE_UINT64, 0), 0);
    for (uint64_t position = 0; position < d->nnz; position++) {
        int order = position == 0; /* Of this entry against the one before. */
        for (uint32_t axis = 0; axis < d->rank; axis++) {
            uint64_t coordinate;
            TRY(scan_next(&indices, &coordinate, err));
            REQUIRE_AT(&indices, coordinate < d->shape[axis], err,
                       "index %" PRIu64 " is outside axis %u", coordinate, axis);
            if (!order)
                order = (coordinate > index[axis]) - (coordinate < index[axis]);
            index[axis] = coordinate;
        }
        REQUIRE_AT(&indices, order != 0, err, "entry %" PRIu64 " repeats the index of another",
                   position);
        REQUIRE_AT(&indices, order > 0 || !d->is_sorted, err,
                   "entry %" PRIu64 " is out of order, though is_sorted is set", position);
        visitor.entry(visitor.context, index, position);
    }
    return 0;
}
