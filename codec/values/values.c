#include "codec/values/values.h"

#include "codec/format/layout.h"
#include "codec/format/sections.h"
#include "codec/values/tensor.h"

#define MAX_ELEMENTS ((uint64_t)1 << 58) /* At 16 bytes each, a file can still hold them. */

int values_describe(struct values *values, uint32_t index, struct logical *out, struct error *err)
{
    AUTO(free) struct tensor *tensor = NULL;
    TRY(tensor_open(values, index, &tensor, err));
    const struct descriptor *d = &tensor->d;
    out->type = NULL;
    if (tensor->item->flags & ITEM_OPAQUE)
        return 0;
    out->rank = d->rank;
    memcpy(out->shape, d->shape, d->rank * sizeof *d->shape);
    if (d->layout == LAYOUT_BLOCK_PAGED)
        out->shape[0] = paged_tokens(tensor);
    out->count = size_product(out->shape, out->rank);
    if (out->count <= MAX_ELEMENTS)
        out->type = tensor_type(d);
    return 0;
}

static int verify_contents(const struct tensor *tensor, struct error *err)
{
    const struct descriptor *d = &tensor->d;
    if (tensor->item->flags & ITEM_DAMAGED || descriptor_is_dynamic(d))
        return 0;
    if (layout_is_sparse(d->layout)) {
        TRY(sparse_verify(tensor, err));
        REQUIRE(!(d->statistics.computed & STATISTICS_NNZ) || d->statistics.nnz == d->nnz, err,
                "nnz in the statistics is not nnz of the layout");
    }
    if (d->layout == LAYOUT_BLOCK_PAGED)
        TRY(paged_verify(tensor, err));
    return d->flags & HAS_QUANTIZATION ? parameters_verify(tensor, err) : 0;
}

int values_verify(struct values *values, uint32_t index, struct error *err)
{
    AUTO(free) struct tensor *tensor = NULL;
    TRY(tensor_open(values, index, &tensor, err));
    return verify_contents(tensor, err) ? volume_blame(tensor->volume, index, err) : 0;
}
