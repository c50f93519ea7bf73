/* The descriptors of COO, CSR, CSC and CSF. The rules for their index buffers are in values/. */
#include "codec/format/layout.h"

static int require_values(const struct descriptor *d, struct error *err)
{
    REQUIRE(d->byte_offset == 0, err, "byte_offset must be 0 in a sparse tensor");
    REQUIRE(d->nnz <= descriptor_elements(d), err, "nnz %" PRIu64 " is more than the shape holds",
            d->nnz);
    return layout_require_elements(d, 0, d->nnz, err);
}

static void coo_fields(struct fields *f, struct descriptor *d)
{
    field(f, "nnz", FIELD_U64, &d->nnz);
    field_or(f, "is_sorted", FIELD_BOOL, &d->is_sorted, 0);
    f->reserved(f, 7);
}

static int coo_validate(const struct descriptor *d, struct error *err)
{
    TRY(require_values(d, err));
    return layout_require_buffer(d, 1, size_mul(d->nnz, d->rank), 64, err);
}

static void compressed_fields(struct fields *f, struct descriptor *d)
{
    field(f, "nnz", FIELD_U64, &d->nnz);
    f->reserved(f, 8);
}

static int compressed_validate(const struct descriptor *d, struct error *err)
{
    uint64_t lines = d->shape[d->layout == LAYOUT_CSC];
    TRY(require_values(d, err));
    TRY(layout_require_buffer(d, 1, d->nnz, 64, err));
    return lines == DYNAMIC_DIMENSION ? 0 : layout_require_buffer(d, 2, lines + 1, 64, err);
}

static void csf_fields(struct fields *f, struct descriptor *d)
{
    field(f, "nnz", FIELD_U64, &d->nnz);
    field_list(f, "mode_order", FIELD_U32, d->mode_order, d->rank);
    f->reserved(f, 8);
}

static int csf_validate(const struct descriptor *d, struct error *err)
{
    uint64_t seen = 0;
    TRY(require_values(d, err));
    for (uint32_t level = 0; level < d->rank; level++) {
        uint32_t axis = d->mode_order[level];
        REQUIRE(axis < d->rank && !(seen >> axis & 1), err,
                "mode_order is not a permutation of the axes");
        seen |= (uint64_t)1 << axis;
        TRY(layout_require_buffer(d, 2 * level + 1, level == 0 || d->nnz ? 2 : 1, 64, err));
    }
    return layout_require_buffer(d, 2 * d->rank, d->nnz, 64, err);
}

const struct layout coo_layout = {
    .tag = LAYOUT_COO,
    .name = "coo",
    .min_rank = 1,
    .max_rank = MAX_RANK,
    .roles = {"indices"},
    .fields = coo_fields,
    .validate = coo_validate,
};
const struct layout csr_layout = {
    .tag = LAYOUT_CSR,
    .name = "csr",
    .min_rank = 2,
    .max_rank = 2,
    .roles = {"col_indices", "row_ptr"},
    .fields = compressed_fields,
    .validate = compressed_validate,
};
const struct layout csc_layout = {
    .tag = LAYOUT_CSC,
    .name = "csc",
    .min_rank = 2,
    .max_rank = 2,
    .roles = {"row_indices", "col_ptr"},
    .fields = compressed_fields,
    .validate = compressed_validate,
};
const struct layout csf_layout = {
    .tag = LAYOUT_CSF,
    .name = "csf",
    .min_rank = 3,
    .max_rank = MAX_RANK,
    .fields = csf_fields,
    .validate = csf_validate,
};
