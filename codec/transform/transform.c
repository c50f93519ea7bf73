#include "codec/transform/transform.h"

#include "codec/format/gguf_types.h"
#include "codec/format/layout.h"
#include "codec/transform/files.h"
#include "codec/transform/maker.h"
#include "codec/transform/runs.h"
#include "codec/volume/annex.h"
#include "codec/volume/glob.h"

struct work {
    struct recipe recipe;
    const struct choice *choice;
    struct graft graft;
    struct maker maker;
    bool *changed; /* For each item of the input. */
};

static void work_free(struct work *w)
{
    graft_free(&w->graft);
    free(w->changed);
}

static bool is_quantized(const struct descriptor *d)
{
    struct gguf_type gguf;
    return d->flags & HAS_QUANTIZATION || gguf_layout_of(d, &gguf);
}

static bool has_indices(const struct descriptor *d)
{
    return layout_is_sparse(d->layout) || d->layout == LAYOUT_BLOCK_PAGED;
}

/* On the heap, as the walk is recursive. */
static int decode(const struct work *w, uint32_t index, struct descriptor **out, struct error *err)
{
    NEW_RAW(*out, 1, err);
    item_decode(volume_item(w->graft.from, index), *out);
    return 0;
}

static void remark(struct work *w, const struct plan *plan, enum remark what)
{
    outcome_remark(w->maker.outcome, what, plan->item);
}

static void replace(struct work *w, uint32_t index)
{
    w->graft.copies[index] = w->graft.builder->count;
    w->changed[index] = true;
}

static int find_values(struct work *w, const struct plan *plan, uint32_t index, struct source **out,
                       struct error *err)
{
    struct workshop *shop = w->maker.shop;
    struct regions *values;
    TRY(regions_new(&values, err));
    TRY(regions_own(shop->buffers, *out = &values->source, err));
    return values_add_regions(shop->values, index, plan->own, values, err);
}

/* A partition keeps its members. Any other composite is merged. */
static int recode(struct work *w, const struct plan *plan, uint32_t index, struct error *err)
{
    const struct item *item = volume_item(w->graft.from, index);
    AUTO(free) struct descriptor *d = NULL;
    struct source *values;
    TRY(decode(w, index, &d, err));
    if (d->layout == LAYOUT_COMPOSITE && d->composite.rule == RULE_PARTITION) {
        replace(w, index);
        TRY(make_head(&w->maker, plan, d, d->composite.member_count, item_name(item), err));
        VOLUME_EACH_MEMBER(w->graft.from, index, member)
            TRY(recode(w, plan, member, err));
        return 0;
    }

    bool casts = w->recipe.type && (plan->own != plan->wanted || is_quantized(d));
    /* A quantized member is rounded to its head's type, and so cannot stay as that changes. */
    bool keeps_indices = has_indices(d) && !(casts && is_quantized(d) && index != plan->item);
    bool quantizes = plan->scheme && !keeps_indices && quantizer_suits(plan->scheme, d);
    if (keeps_indices && (plan->scheme || is_quantized(d)))
        remark(w, plan, LEFT_SPARSE);
    else if (plan->scheme && !quantizes)
        remark(w, plan, LEFT_NO_BLOCKS);
    if (!quantizes && (!casts || (keeps_indices && is_quantized(d))))
        return graft_item(&w->graft, index, err);

    replace(w, index);
    if (keeps_indices)
        return make_indexed(&w->maker, plan, item, d, err);
    TRY(find_values(w, plan, index, &values, err));
    return make_dense(&w->maker, plan, values, d, item_name(item), err);
}

/* As the reference names members, with dots added if another tensor has that name. */
static int name_member(struct work *w, uint32_t head, uint32_t position, struct bytes *name,
                       struct error *err)
{
    struct volume *input = w->graft.from;
    const struct item *item = volume_item(input, head);
    uint32_t other;
    if (!item->name_size)
        return 0;
    bytes_put(name, item_name(item));
    bytes_printf(name, ".%u", position);
    while (!name->failed &&
           (builder_has_name(w->graft.builder, bytes_span(name)) ||
            (volume_find_name(input, volume_scope(input, item->parent), bytes_span(name), &other) &&
             other >= item->end)))
        bytes_fill(name, '.', 1);
    return bytes_check(name, err);
}

/* The first members are one longer than the rest if they cannot all be equal. */
static int add_member(struct work *w, const struct plan *plan, const struct descriptor *head,
                      uint32_t axis, uint32_t position, struct source *whole, struct error *err)
{
    AUTO_BYTES struct bytes name = {0};
    struct descriptor d;
    struct source *values;
    uint64_t share = head->shape[axis] / w->recipe.shards;
    uint64_t longer = head->shape[axis] % w->recipe.shards;
    descriptor_init(&d, head->type, LAYOUT_ROW_MAJOR, head->rank, head->shape);
    d.flags |= HAS_SHARD;
    memcpy(d.parent_shape, head->shape, d.rank * sizeof *d.shape);
    memset(d.shard_offset, 0, d.rank * sizeof *d.shape);
    d.shape[axis] = share + (position < longer);
    d.shard_offset[axis] = position * share + min_u64(position, longer);

    uint64_t step = size_product(d.shape + axis + 1, d.rank - axis - 1) * dtype_width(plan->own);
    struct spacing spacing = {d.shard_offset[axis] * step, d.shape[axis] * step,
                              head->shape[axis] * step, size_product(d.shape, axis)};
    TRY(runs_new(whole, spacing, &values, err));
    TRY(regions_own(w->maker.shop->buffers, values, err));
    TRY(name_member(w, plan->item, position, &name, err));
    return make_dense(&w->maker, plan, values, &d, bytes_span(&name), err);
}

static int shard(struct work *w, const struct plan *plan, struct descriptor *d, uint32_t axis,
                 struct error *err)
{
    struct source *whole;
    replace(w, plan->item);
    w->maker.outcome->sharded++;
    TRY(find_values(w, plan, plan->item, &whole, err));
    TRY(make_head(&w->maker, plan, d, w->recipe.shards,
                  item_name(volume_item(w->graft.from, plan->item)), err));
    for (uint32_t position = 0; position < w->recipe.shards; position++)
        TRY(add_member(w, plan, d, axis, position, whole, err));
    return 0;
}

static bool can_shard(struct work *w, const struct plan *plan, const struct descriptor *d,
                      uint32_t axis)
{
    if (has_indices(d))
        remark(w, plan, LEFT_SPARSE);
    else if (axis >= d->rank || d->shape[axis] < w->recipe.shards || !descriptor_elements(d))
        remark(w, plan, LEFT_TOO_SHORT);
    else if (w->graft.builder->depth >= PORTABLE_DEPTH)
        remark(w, plan, LEFT_TOO_DEEP);
    else
        return true;
    return false;
}

static int follow_plan(struct work *w, const struct plan *plan, struct descriptor *d,
                       struct error *err)
{
    uint32_t axis = (uint32_t)w->recipe.axis + (w->recipe.axis < 0 ? d->rank : 0);
    if (w->recipe.shards && can_shard(w, plan, d, axis))
        return shard(w, plan, d, axis, err);
    if (plan->own->kind == KIND_FLOAT && (w->recipe.type || plan->scheme))
        return recode(w, plan, plan->item, err);
    return graft_item(&w->graft, plan->item, err);
}

static struct plan plan_for(const struct work *w, uint32_t index, const struct logical *logical,
                            enum verdict verdict)
{
    const struct dtype *original = item_original(volume_item(w->graft.from, index));
    struct plan plan = {index, logical->type, original ? original : logical->type, NULL};
    if (logical->type->kind != KIND_FLOAT)
        return plan;
    if (w->recipe.type)
        plan.wanted = w->recipe.type;
    if (logical->count && (logical->rank >= 2 || verdict == SINGLED_OUT))
        plan.scheme = w->recipe.scheme;
    return plan;
}

static bool holds_quantized(const struct volume *volume, uint32_t first, uint32_t end,
                            struct descriptor *scratch)
{
    for (uint32_t index = first; index < end; index++) {
        item_decode(volume_item(volume, index), scratch);
        if (is_quantized(scratch))
            return true;
    }
    return false;
}

/* Compares a tensor that has changed with what it has become. */
static void note_change(struct work *w, const struct plan *plan, struct descriptor *scratch)
{
    const struct volume *input = w->graft.from;
    const struct volume *output = w->graft.builder->volume;
    uint32_t end = volume_end(input, plan->item);
    uint32_t copy = w->graft.copies[plan->item];
    bool was_quantized = holds_quantized(input, plan->item, end, scratch);
    if (was_quantized && !holds_quantized(output, copy, w->graft.builder->count, scratch))
        remark(w, plan, DEQUANTIZED);
    w->maker.outcome->cast += w->recipe.type && (plan->own != plan->wanted || was_quantized);
    outcome_note_sizes(w->maker.outcome, plan->item,
                       volume_totals(input, plan->item, end).data_size,
                       volume_totals(output, copy, w->graft.builder->count).data_size);
}

static int transform_tensor(struct work *w, uint32_t index, struct error *err)
{
    AUTO(free) struct descriptor *d = NULL;
    struct logical logical = {0};
    enum verdict verdict;
    TRY(interrupt_check(err));
    TRY(choice_judge(w->choice, w->graft.from, index, &verdict, err));
    if (verdict != NOT_CHOSEN)
        TRY(values_describe(w->maker.shop->values, index, &logical, err));
    if (verdict != NOT_CHOSEN && !logical.type)
        outcome_remark(w->maker.outcome, LEFT_WITHOUT_VALUES, index);
    if (!logical.type)
        return graft_item(&w->graft, index, err);

    struct plan plan = plan_for(w, index, &logical, verdict);
    TRY(decode(w, index, &d, err));
    TRY(follow_plan(w, &plan, d, err));
    if (w->changed[index])
        note_change(w, &plan, d);
    return 0;
}

static int transform_members(struct work *w, uint32_t parent, struct error *err)
{
    VOLUME_EACH_MEMBER(w->graft.from, parent, member) {
        if (!item_is_collection(volume_item(w->graft.from, member))) {
            TRY(transform_tensor(w, member, err));
            continue;
        }
        TRY(graft_enter(&w->graft, member, err));
        TRY(transform_members(w, member, err));
        TRY(graft_leave(&w->graft, member, err));
    }
    return 0;
}

int volume_transform(struct volume *input, struct transform *transform, struct bytes *notes,
                     struct volume **out, struct error *err)
{
    AUTO(volume_close) struct volume *output = NULL;
    AUTO(builder_free) struct builder *builder = NULL;
    __attribute__((cleanup(work_free))) struct work w = {transform->recipe, &transform->choice,
                                                         .maker.outcome = &transform->outcome};
    TRY(choice_begin(&transform->choice, input, notes, err));
    NEW(w.changed, input->count, err);
    TRY(builder_new_volume((struct read_rules){0}, &output, &builder, err));
    w.maker.builder = builder;
    TRY(graft_begin(&w.graft, builder, input, err));
    TRY(workshop_new(input, &w.maker.shop, err));
    TRY(volume_add_source(output, &w.maker.shop->base.source, &w.maker.source, err));
    TRY(transform_members(&w, VOLUME_ROOT, err));
    TRY(files_follow_tensors(&w.graft, w.changed, notes, err));
    TRY(volume_set_kv(output, input->kv, err));
    output->was_folder = input->was_folder;
    *out = TAKE(output);
    return 0;
}

void transform_free(struct transform *transform)
{
    choice_free(&transform->choice);
    outcome_free(&transform->outcome);
}
