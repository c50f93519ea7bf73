#include "codec/transform/outcome.h"

#include <math.h>

struct quantized {
    uint32_t item;
    struct loss_tally tally;
};

void outcome_free(struct outcome *outcome)
{
    LIST_EACH(struct quantized *, tensor, &outcome->quantized)
        free(*tensor);
    bytes_free(&outcome->quantized);
}

void outcome_remark(struct outcome *outcome, enum remark remark, uint32_t item)
{
    if (!outcome->remarks[remark].count)
        outcome->remarks[remark].first = item;
    else if (outcome->remarks[remark].last == item)
        return;
    outcome->remarks[remark].count++;
    outcome->remarks[remark].last = item;
}

static struct quantized *record_of(const struct outcome *outcome, uint32_t item)
{
    size_t count = LIST_COUNT(struct quantized *, &outcome->quantized);
    struct quantized **all = LIST_ITEMS(struct quantized *, &outcome->quantized);
    return count && all[count - 1]->item == item ? all[count - 1] : NULL;
}

int outcome_tally(struct outcome *outcome, uint32_t item, struct loss_tally **out,
                  struct error *err)
{
    struct quantized *latest = record_of(outcome, item);
    if (latest) {
        *out = &latest->tally;
        return 0;
    }
    AUTO(free) struct quantized *tensor = NULL;
    NEW(tensor, 1, err);
    tensor->item = item;
    pthread_mutex_init(&tensor->tally.mutex, NULL);
    LIST_ADD(&outcome->quantized, tensor);
    TRY(bytes_check(&outcome->quantized, err));
    *out = &((struct quantized *)TAKE(tensor))->tally;
    return 0;
}

void outcome_note_sizes(struct outcome *outcome, uint32_t item, uint64_t before, uint64_t after)
{
    if (!record_of(outcome, item))
        return;
    outcome->size_before += before;
    outcome->size_after += after;
}

static double percent(struct loss loss)
{
    return loss.squared_errors == 0 ? 0 : 100 * sqrt(loss.squared_errors / loss.squared_values);
}

static void tell_quantized(const struct outcome *outcome, const struct scheme *scheme,
                           const struct volume *input, struct bytes *notes)
{
    size_t count = LIST_COUNT(struct quantized *, &outcome->quantized);
    const struct quantized *worst = NULL;
    struct loss all = {0};
    LIST_EACH(struct quantized *const, each, &outcome->quantized) {
        const struct quantized *tensor = *each;
        loss_add(&all, tensor->tally.loss);
        if (!worst || percent(tensor->tally.loss) > percent(worst->tally.loss))
            worst = tensor;
    }
    bytes_printf(notes, "quantized %zu tensor%s as %s", count, plural(count), scheme->name);
    if (worst) {
        bytes_printf(notes, ", from %s to %s (%.1f%%)\n", format_size(outcome->size_before).text,
                     format_size(outcome->size_after).text,
                     100 * (double)outcome->size_after / (double)outcome->size_before);
        bytes_printf(notes, "the largest error is %.3g; the relative RMS error is %.3g%%",
                     all.largest_error, percent(all));
    }
    if (worst && count > 1)
        bytes_printf(notes, ", and at worst %.3g%%, in %s", percent(worst->tally.loss),
                     volume_printable_key(input, worst->item).text);
    bytes_printf(notes, "\n");
}

void outcome_tell(const struct outcome *outcome, struct recipe recipe, const struct volume *input,
                  struct bytes *notes)
{
    static const char *const remarks[REMARKS] = {
        [LEFT_WITHOUT_VALUES] = "not transformed, for lack of values that can be read",
        [LEFT_SPARSE] = "not transformed, since a sparse or paged layout can only be cast",
        [LEFT_NO_BLOCKS] = "not quantized, since no axis suits the scheme's blocks",
        [LEFT_TOO_SHORT] = "not sharded, since the axis is missing or too short",
        [LEFT_TOO_DEEP] = "not sharded, since composites would nest deeper than 8",
        [DEQUANTIZED] = "no longer quantized, since --quantize was not given or did not apply",
    };
    if (recipe.type)
        bytes_printf(notes, "cast %" PRIu64 " tensor%s to %s\n", outcome->cast,
                     plural(outcome->cast), recipe.type->name);
    if (recipe.shards)
        bytes_printf(notes, "sharded %" PRIu64 " tensor%s by %u\n", outcome->sharded,
                     plural(outcome->sharded), recipe.shards);
    if (recipe.scheme)
        tell_quantized(outcome, recipe.scheme, input, notes);
    for (size_t i = 0; i < REMARKS; i++) {
        if (!outcome->remarks[i].count)
            continue;
        bytes_printf(notes, "%s: %s", remarks[i],
                     volume_printable_key(input, outcome->remarks[i].first).text);
        if (outcome->remarks[i].count > 1)
            bytes_printf(notes, " and %" PRIu64 " more", outcome->remarks[i].count - 1);
        bytes_printf(notes, "\n");
    }
}
