/* Row-major, column-major and strided layouts. */
#include "codec/format/address.h"
#include "codec/format/layout.h"

static int contiguous_validate(const struct descriptor *d, struct error *err)
{
    return descriptor_is_dynamic(d) ? 0
                                    : layout_require_elements(d, 0, descriptor_elements(d), err);
}

static void strided_fields(struct fields *f, struct descriptor *d)
{
    field_list(f, "strides", FIELD_I64, d->strides, d->rank);
}

/* Strides may alias: only the two extreme elements have to lie in the buffer. */
static int strided_validate(const struct descriptor *d, struct error *err)
{
    int128 reach[2] = {0, 0};
    if (descriptor_is_dynamic(d) || !descriptor_elements(d))
        return 0;
    strides_reach(d->strides, d->shape, d->rank, reach);
    return layout_require_elements(d, reach[0], reach[1] + 1, err);
}

const struct layout row_major_layout = {
    .tag = LAYOUT_ROW_MAJOR,
    .name = "row_major",
    .max_rank = MAX_RANK,
    .validate = contiguous_validate,
};
const struct layout column_major_layout = {
    .tag = LAYOUT_COLUMN_MAJOR,
    .name = "column_major",
    .min_rank = 1,
    .max_rank = MAX_RANK,
    .validate = contiguous_validate,
};
const struct layout strided_layout = {
    .tag = LAYOUT_STRIDED,
    .name = "strided",
    .min_rank = 1,
    .max_rank = MAX_RANK,
    .fields = strided_fields,
    .validate = strided_validate,
};
