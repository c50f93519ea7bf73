#include "codec/transform/maker.h"

#include "codec/format/layout.h"
#include "codec/volume/annex.h"

static void make_plain(struct descriptor *d, const struct dtype *type)
{
    struct descriptor plain;
    descriptor_init(&plain, 0, LAYOUT_ROW_MAJOR, d->rank, d->shape);
    descriptor_set_type(&plain, type);
    if (d->flags & HAS_SHARD) {
        plain.flags |= HAS_SHARD;
        memcpy(plain.parent_shape, d->parent_shape, d->rank * sizeof *d->shape);
        memcpy(plain.shard_offset, d->shard_offset, d->rank * sizeof *d->shape);
    }
    *d = plain;
}

/* Its buffers are those that the workshop is given next. */
static int add_item(struct maker *m, const struct descriptor *d, struct span name,
                    struct error *err)
{
    struct new_item item = {
        .name = name, .data_offset = m->shop->base.source.size, .source = m->source};
    return builder_add_descriptor(m->builder, d, item, err);
}

static struct input input_of(const struct maker *m, const struct plan *plan, struct array array)
{
    return (struct input){array, plan->own, m->shop->input, plan->item};
}

static int add_cast(struct maker *m, const struct plan *plan, struct array input, uint64_t count,
                    struct error *err)
{
    struct source *buffer;
    TRY(cast_new(input_of(m, plan, input), count, plan->wanted, &buffer, err));
    return workshop_add_whole(m->shop, buffer, err);
}

static int add_quantized(struct maker *m, const struct plan *plan, struct array input,
                         const struct descriptor *d, struct span name, struct error *err)
{
    struct quantizing what = {plan->scheme, input_of(m, plan, input), plan->wanted, NULL};
    struct source *codes;
    struct source *scales;
    TRY(outcome_tally(m->outcome, plan->item, &what.tally, err));
    TRY(add_item(m, d, name, err));
    item_set_original(volume_item(m->builder->volume, m->builder->count - 1), plan->wanted);
    TRY(quantizer_new(&what, d, &codes, &scales, err));
    TRY(workshop_add_whole(m->shop, codes, err));
    return workshop_add_slice(m->shop, (struct slice){scales, 0, scales->size}, err);
}

int make_head(struct maker *m, const struct plan *plan, struct descriptor *d, uint32_t members,
              struct span name, struct error *err)
{
    make_plain(d, plan->wanted);
    d->layout = LAYOUT_COMPOSITE;
    d->composite.rule = RULE_PARTITION;
    d->composite.member_count = members;
    return add_item(m, d, name, err);
}

int make_dense(struct maker *m, const struct plan *plan, struct source *values,
               struct descriptor *d, struct span name, struct error *err)
{
    const struct dtype *unpacked = plan->own->bits < 8 ? dtype_by_tag(DTYPE_UINT8) : plan->own;
    struct array input = {values, {0, values->size}, 0, unpacked};
    if (plan->scheme && quantizer_suits(plan->scheme, d)) {
        make_plain(d, dtype_by_tag(plan->scheme->code_type));
        quantizer_describe(plan->scheme, d);
        return add_quantized(m, plan, input, d, name, err);
    }
    if (plan->scheme)
        outcome_remark(m->outcome, LEFT_NO_BLOCKS, plan->item);
    make_plain(d, plan->wanted);
    descriptor_add_buffer(d, written_size(plan->wanted->bits, descriptor_elements(d)));
    TRY(add_item(m, d, name, err));
    if (plan->wanted == unpacked)
        return workshop_add_slice(m->shop, (struct slice){values, 0, values->size}, err);
    return add_cast(m, plan, input, descriptor_elements(d), err);
}

int make_indexed(struct maker *m, const struct plan *plan, const struct item *item,
                 struct descriptor *d, struct error *err)
{
    struct array input = array_of_data(m->shop->input, item, d);
    uint64_t count = layout_is_sparse(d->layout)
                         ? d->nnz
                         : d->paged.num_pages * d->paged.page_size * d->shape[1] * d->shape[2];
    d->flags &= ~(uint32_t)(HAS_STATISTICS | HAS_EXTENSION_TYPE);
    descriptor_set_type(d, plan->wanted);
    d->byte_offset = 0;
    d->buffers[0].size = written_size(plan->wanted->bits, count);
    TRY(add_item(m, d, item_name(item), err));
    TRY(add_cast(m, plan, input, count, err));
    for (unsigned i = 1; i < d->buffer_count; i++)
        TRY(workshop_add_slice(m->shop, volume_buffer(m->shop->input, item, i), err));
    return 0;
}
