#include "codec/inspect/stats.h"

#include <math.h>

#include "codec/inspect/lanes.h"

enum { BLOCK = 2048 }; /* Elements that are summed at once. More would lose digits. */

#define LEAST_SPREAD 0x1p-400 /* Below this, squares may underflow in a double. */

double tally_mean(const struct tally *tally)
{
    return (double)(tally->origin + tally->offset);
}

double tally_deviation(const struct tally *tally)
{
    return (double)sqrtl(fmaxl(tally->squares, 0) / tally->finite);
}

static bool has_bad(const struct tally *tally)
{
    return tally->nans || tally->infinities;
}

/* Chan's formula for the moments of a union. */
static void tally_add(struct tally *all, const struct tally *part)
{
    if (has_bad(part) && (!has_bad(all) || part->first_bad < all->first_bad))
        all->first_bad = part->first_bad;
    all->zeros += part->zeros;
    all->nans += part->nans;
    all->infinities += part->infinities;
    if (!part->finite)
        return;
    if (!all->finite) {
        all->min = all->max = all->origin = part->origin;
        all->offset = part->offset;
    }
    long double step = (part->origin - all->origin) + (part->offset - all->offset);
    long double share = (long double)part->finite / (all->finite + part->finite);
    all->min = part->min < all->min ? part->min : all->min;
    all->max = part->max > all->max ? part->max : all->max;
    all->offset += step * share;
    all->squares += part->squares + step * step * share * all->finite;
    all->finite += part->finite;
}

/* `part` has the sums of distances from its origin in `offset` and `squares`. */
static void add_sums(struct tally *all, struct tally part)
{
    if (part.finite) {
        part.squares -= part.offset * part.offset / part.finite;
        part.offset /= part.finite;
    }
    tally_add(all, &part);
}

/* Where a block comes from, and where its results go. */
struct block_place {
    const struct specimen *specimen;
    uint64_t first;
    struct tally *tally;
};

static void note_bad(const struct block_place *at, size_t number, bool is_nan)
{
    struct tally *tally = at->tally;
    uint64_t position = specimen_position(at->specimen, at->first + number);
    tally->first_bad = has_bad(tally) ? min_u64(tally->first_bad, position) : position;
    tally->nans += is_nan;
    tally->infinities += !is_nan;
}

static void add_exactly(const struct elements *block, size_t from, const struct block_place *at)
{
    struct tally part = {0};
    for (size_t i = from; i < block->count; i++) {
        long double x = real_at(block, i);
        if (!isfinite(x)) {
            note_bad(at, i, isnan(x));
            continue;
        }
        if (!part.finite++)
            part.min = part.max = part.origin = x;
        part.min = x < part.min ? x : part.min;
        part.max = x > part.max ? x : part.max;
        part.zeros += x == 0;
        part.offset += x - part.origin;
        part.squares += (x - part.origin) * (x - part.origin);
    }
    add_sums(at->tally, part);
}

/* Adds nothing, and returns false, if a value is not finite or doubles are too narrow for them. */
static bool add_quickly(const struct elements *block, const struct block_place *at)
{
    struct elements whole = elements_part(block, 0, block->count / LANES * LANES);
    if (whole.count) {
        struct sums sums = lanes_sum(&whole);
        if (!isfinite(sums.squares) || (sums.max > sums.min && sums.max - sums.min < LEAST_SPREAD))
            return false;
        add_sums(at->tally, (struct tally){.finite = whole.count,
                                           .zeros = sums.zeros,
                                           .min = (long double)sums.min,
                                           .max = (long double)sums.max,
                                           .origin = (long double)wide_at(block, 0),
                                           .offset = (long double)sums.sum,
                                           .squares = (long double)sums.squares});
    }
    add_exactly(block, whole.count, at);
    return true;
}

static void add_sifted(const struct elements *block, const struct block_place *at)
{
    double kept[BLOCK];
    struct elements finite = {dtype_by_tag(DTYPE_FLOAT64), 0, (uint8_t *)kept};
    for (size_t i = 0; i < block->count; i++) {
        double x = wide_at(block, i);
        if (isfinite(x))
            kept[finite.count++] = x;
        else
            note_bad(at, i, isnan(x));
    }
    if (!add_quickly(&finite, at))
        add_exactly(&finite, 0, at);
}

static int tally_piece(const void *subject, uint64_t first, size_t count, void *result,
                       struct error *err)
{
    const struct stats *stats = subject;
    AUTO_ELEMENTS struct elements piece = {0};
    TRY(specimen_read(&stats->specimen, first, count, &piece, err));
    TRY(elements_widen(&piece, false, err));
    for (size_t done = 0; done < count; done += BLOCK) {
        struct elements block = elements_part(&piece, done, BLOCK);
        struct block_place at = {&stats->specimen, first + done, result};
        if (!elements_are_wide(&block))
            add_exactly(&block, 0, &at);
        else if (!add_quickly(&block, &at))
            add_sifted(&block, &at);
    }
    return 0;
}

static void join_tally(void *subject, const void *result)
{
    tally_add(&((struct stats *)subject)->tally, result);
}

static uint64_t measure(const void *subject, uint64_t *size)
{
    const struct stats *stats = subject;
    *size = specimen_size(&stats->specimen);
    return stats->vast ? 0 : stats->specimen.count;
}

/* The zeros of a sparse tensor that are not read. */
static uint64_t absent(const struct specimen *specimen)
{
    return specimen->order == ORDER_ENTRIES ? specimen->logical.count - specimen->count : 0;
}

/* The guess is nearly always right. The edges decide. */
static unsigned bin_of(const struct histogram *histogram, double scale, double x)
{
    unsigned last = histogram->bins - 1;
    double guess = (x - histogram->edges[0]) * scale;
    unsigned bin = guess >= 0 && guess < last ? (unsigned)guess : last;
    while (bin && x < histogram->edges[bin])
        bin--;
    while (bin < last && x >= histogram->edges[bin + 1])
        bin++;
    return bin;
}

static void plan_histogram(struct stats *stats)
{
    struct histogram *histogram = &stats->histogram;
    const struct tally *tally = &stats->tally;
    if (!tally->finite)
        return;
    enum dtype_kind kind = stats->specimen.logical.type->kind;
    long double range = tally->max - tally->min;
    bool few = kind != KIND_FLOAT && kind != KIND_COMPLEX && range < MAX_BINS;
    histogram->discrete = few || range == 0;
    histogram->bins = histogram->discrete ? (unsigned)range + 1 : MAX_BINS;
    range += few;
    for (unsigned i = 0; i < histogram->bins; i++)
        histogram->edges[i] = (double)(tally->min + range * i / histogram->bins);
    histogram->edges[histogram->bins] = (double)(tally->max + few);
    histogram->counts[bin_of(histogram, 0, 0)] = absent(&stats->specimen);
}

static int bin_piece(const void *subject, uint64_t first, size_t count, void *result,
                     struct error *err)
{
    const struct stats *stats = subject;
    const struct histogram *histogram = &stats->histogram;
    AUTO_ELEMENTS struct elements piece = {0};
    uint64_t *counts = result;
    if (!histogram->bins)
        return 0;
    double scale = histogram->bins / (histogram->edges[histogram->bins] - histogram->edges[0]);
    TRY(specimen_read(&stats->specimen, first, count, &piece, err));
    TRY(elements_widen(&piece, false, err));
    bool wide = elements_are_wide(&piece);
    for (size_t i = 0; wide && i < count; i++)
        if (isfinite(wide_at(&piece, i)))
            counts[bin_of(histogram, scale, wide_at(&piece, i))]++;
    for (size_t i = 0; !wide && i < count; i++) {
        long double x = real_at(&piece, i);
        if (isfinite(x))
            counts[histogram->discrete
                       ? (unsigned)fminl(fabsl(x - stats->tally.min), histogram->bins - 1)
                       : bin_of(histogram, scale, (double)x)]++;
    }
    return 0;
}

static void join_bins(void *subject, const void *result)
{
    for (unsigned bin = 0; bin < MAX_BINS; bin++)
        ((struct stats *)subject)->histogram.counts[bin] += ((const uint64_t *)result)[bin];
}

int stats_begin(struct collection *collection, uint32_t index, struct stats *out, struct error *err)
{
    struct specimen *specimen = &out->specimen;
    *out = (struct stats){0};
    TRY(specimen_open(collection, index, specimen, err));
    TRY(specimen_is_vast(specimen) ? specimen_try_entries(specimen, err)
                                   : specimen_try_columns(specimen, err));
    out->vast = specimen_is_vast(specimen);
    out->tally.finite = out->tally.zeros = absent(specimen);
    return 0;
}

int stats_take(struct stats *all, size_t count, bool histograms, struct progress *progress,
               struct error *err)
{
    static const struct sweep tallying = {sizeof *all, sizeof all->tally, measure, tally_piece,
                                          join_tally};
    static const struct sweep binning = {sizeof *all, sizeof all->histogram.counts, measure,
                                         bin_piece, join_bins};
    TRY(sweep_run(&tallying, all, count, progress, err));
    for (size_t i = 0; histograms && i < count; i++)
        plan_histogram(&all[i]);
    return histograms ? sweep_run(&binning, all, count, progress, err) : 0;
}
