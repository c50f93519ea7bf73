/* The descriptor of a block-paged KV cache: a pool of pages, and a table of them a sequence. */
#include "codec/format/layout.h"

static const struct label kv_roles[] = {{2, "fused"}, {0, "key"}, {1, "value"}, {0, NULL}};
static const struct label index_types[] = {{0, "uint32"}, {1, "uint64"}, {0, NULL}};

static void paged_fields(struct fields *f, struct descriptor *d)
{
    field(f, "page_size", FIELD_U32, &d->paged.page_size);
    field(f, "num_pages", FIELD_U64, &d->paged.num_pages);
    field_or(f, "paged_axis", FIELD_U32, &d->paged.axis, 0);
    field(f, "num_seqs", FIELD_U32, &d->paged.num_seqs);
    field_choice_or_first(f, "kv_role", kv_roles, &d->paged.kv_role);
    field_or(f, "layer_index", FIELD_U32, &d->paged.layer_index, UINT32_MAX);
    field_choice_or_first(f, "block_table_index_type", index_types, &d->paged.wide_indices);
    f->reserved(f, 6);
}

static int paged_validate(const struct descriptor *d, struct error *err)
{
    REQUIRE(d->byte_offset == 0, err, "byte_offset must be 0 in a block_paged tensor");
    REQUIRE(d->paged.page_size > 0, err, "page_size is 0");
    REQUIRE(d->paged.axis == 0, err, "paged_axis must be 0");
    REQUIRE(label_name(kv_roles, d->paged.kv_role), err, "kv_role 0x%02X is reserved",
            d->paged.kv_role);
    REQUIRE(label_name(index_types, d->paged.wide_indices), err,
            "block_table_index_type 0x%02X is reserved", d->paged.wide_indices);
    TRY(layout_require_buffer(d, 2, (uint64_t)d->paged.num_seqs + 1,
                              d->paged.wide_indices ? 64 : 32, err));
    if (descriptor_is_dynamic(d))
        return 0;
    uint64_t pool[] = {d->paged.num_pages, d->paged.page_size, d->shape[1], d->shape[2]};
    return layout_require_elements(d, 0, size_product(pool, COUNT_OF(pool)), err);
}

const struct layout block_paged_layout = {
    .tag = LAYOUT_BLOCK_PAGED,
    .name = "block_paged",
    .min_rank = 3,
    .max_rank = 3,
    .roles = {"block_table", "seq_ptr"},
    .fields = paged_fields,
    .validate = paged_validate,
};
