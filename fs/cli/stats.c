#include "codec/inspect/stats.h"

#include <stdio.h>

#include "codec/inspect/tensors.h"
#include "fs/cli/inspect.h"

enum { BAR_WIDTH = 40 };

#define HEADING "NAME\tTYPE\tSHAPE\tMIN\tMAX\tMEAN\tSTDDEV\tZEROS\tNANS\tINFS\n"
#define TOO_VAST "far more values than bytes"

struct survey {
    const struct arguments *arguments;
    struct collection collection;
    struct stats *batch;
    size_t begun; /* Of the batch. */
    struct grid grid;
    struct progress progress;
    uint64_t bad, without_values, vast;
};

static void end_batch(struct survey *survey)
{
    while (survey->begun)
        specimen_free(&survey->batch[--survey->begun].specimen);
}

static void survey_free(struct survey *survey)
{
    progress_end(&survey->progress);
    end_batch(survey);
    free(survey->batch);
    grid_free(&survey->grid);
    collection_free(&survey->collection);
}

/* Why it has no tally, or NULL. */
static const char *why_skipped(const struct stats *stats)
{
    return !stats->specimen.logical.type ? "no defined values" : stats->vast ? TOO_VAST : NULL;
}

static bool has_first_bad(const struct tally *tally)
{
    return (tally->nans || tally->infinities) && tally->first_bad != NOT_SET;
}

/* A bin that has anything shows a mark, since the rare values are those that one looks for. */
static void put_histogram(const struct stats *stats, struct bytes *out)
{
    const struct histogram *histogram = &stats->histogram;
    uint64_t most = 1;
    for (unsigned bin = 0; bin < histogram->bins; bin++)
        most = max_u64(most, histogram->counts[bin]);
    for (unsigned bin = 0; bin < histogram->bins; bin++) {
        uint64_t count = histogram->counts[bin];
        uint64_t length = divide_up(count * BAR_WIDTH, most);
        if (histogram->discrete)
            bytes_printf(out, is_whole(&stats->specimen) ? "  %12.0Lf |" : "  %12.6Lg |",
                         stats->tally.min + bin);
        else
            bytes_printf(out, "  %12.6g .. %12.6g |", histogram->edges[bin],
                         histogram->edges[bin + 1]);
        bytes_fill(out, '#', length);
        bytes_printf(out, "%*s %" PRIu64 "\n", (int)(BAR_WIDTH - length), "", count);
    }
}

static void put_row(const struct stats *stats, struct bytes *out)
{
    const struct specimen *specimen = &stats->specimen;
    const struct tally *tally = &stats->tally;
    put_name(specimen, out);
    bytes_printf(out, "\t");
    put_type(specimen, out);
    bytes_printf(out, "\t");
    put_shape(specimen, out);
    bytes_printf(out, "\t");
    if (why_skipped(stats)) {
        bytes_printf(out, "-\t-\t-\t-\t-\t-\t-\t(%s)\n", why_skipped(stats));
        return;
    }
    if (tally->finite) {
        put_real(is_whole(specimen), tally->min, out);
        bytes_printf(out, "\t");
        put_real(is_whole(specimen), tally->max, out);
        bytes_printf(out, "\t%.6g\t%.6g", tally_mean(tally), tally_deviation(tally));
    } else {
        bytes_printf(out, "-\t-\t-\t-");
    }
    bytes_printf(out, "\t%" PRIu64 "\t%" PRIu64 "\t%" PRIu64 "\n", tally->zeros, tally->nans,
                 tally->infinities);
    put_histogram(stats, out);
}

static json_t *json_of_histogram(const struct histogram *histogram)
{
    AUTO(json_decref) json_t *edges = json_array();
    for (unsigned i = 0; histogram->bins && i <= histogram->bins; i++)
        if (json_array_append_new(edges, json_from_double(histogram->edges[i])))
            return NULL;
    return json_pack("{sO so}", "edges", edges, "counts",
                     json_of_sizes(histogram->counts, histogram->bins));
}

static int add_tally(const struct stats *stats, json_t *line, struct error *err)
{
    const struct specimen *specimen = &stats->specimen;
    const struct tally *tally = &stats->tally;
    bool any = tally->finite;
    bool whole = is_whole(specimen);
    TRY(json_put(line, "count", json_from_u64(specimen->logical.count), err));
    TRY(json_put(line, "min", any ? json_of_real(whole, tally->min) : json_null(), err));
    TRY(json_put(line, "max", any ? json_of_real(whole, tally->max) : json_null(), err));
    TRY(json_put(line, "mean", any ? json_from_double(tally_mean(tally)) : json_null(), err));
    TRY(json_put(line, "stddev", any ? json_from_double(tally_deviation(tally)) : json_null(),
                 err));
    TRY(json_put(line, "zeros", json_from_u64(tally->zeros), err));
    TRY(json_put(line, "nans", json_from_u64(tally->nans), err));
    TRY(json_put(line, "infinities", json_from_u64(tally->infinities), err));
    return has_first_bad(tally)
               ? json_put(line, "first_bad", json_of_index(specimen, tally->first_bad), err)
               : 0;
}

static int put_line(const struct stats *stats, bool histogram, struct bytes *out, struct error *err)
{
    const struct specimen *specimen = &stats->specimen;
    AUTO(json_decref)
    json_t *line = json_pack("{so so so}", "name", json_of_name(specimen), "dtype",
                             json_of_type(specimen), "shape", json_of_shape(specimen));
    TRY(why_skipped(stats) ? json_put(line, "skipped", json_string(why_skipped(stats)), err)
                           : add_tally(stats, line, err));
    if (histogram && !why_skipped(stats))
        TRY(json_put(line, "histogram", json_of_histogram(&stats->histogram), err));
    return json_write(line, false, out, err);
}

static int report_bad(const struct stats *stats, const char *subject, struct error *err)
{
    AUTO_BYTES struct bytes text = {0};
    const struct tally *tally = &stats->tally;
    put_name(&stats->specimen, &text);
    bytes_printf(&text, " has ");
    if (tally->nans)
        bytes_printf(&text, "%" PRIu64 " NaN%s%s", tally->nans, plural(tally->nans),
                     tally->infinities ? " and " : "");
    if (tally->infinities)
        bytes_printf(&text, "%" PRIu64 " infinit%s", tally->infinities,
                     tally->infinities == 1 ? "y" : "ies");
    if (has_first_bad(tally) && stats->specimen.logical.rank) {
        bytes_printf(&text, tally->nans + tally->infinities > 1 ? ", the first at " : ", at ");
        put_index(&stats->specimen, tally->first_bad, &text);
    }
    TRY(bytes_check(&text, err));
    fflush(stdout);
    report(subject, (const char *)text.data);
    return 0;
}

static int print_batch(struct survey *survey, struct error *err)
{
    const struct arguments *arguments = survey->arguments;
    const struct stats *end = survey->batch + survey->begun;
    progress_end(&survey->progress);
    for (const struct stats *stats = survey->batch; stats < end; stats++) {
        if (arguments->json)
            TRY(put_line(stats, arguments->histogram, &survey->grid.rows, err));
        else
            put_row(stats, &survey->grid.rows);
    }
    TRY(grid_flush(&survey->grid, err));
    for (const struct stats *stats = survey->batch; stats < end; stats++) {
        bool bad = stats->tally.nans || stats->tally.infinities;
        survey->bad += bad;
        survey->vast += stats->vast;
        survey->without_values += !stats->specimen.logical.type;
        if (bad && arguments->check)
            TRY(report_bad(stats, arguments->subject, err));
    }
    return 0;
}

static int take_all(struct survey *survey, const struct bytes *chosen, struct error *err)
{
    const struct volume *volume = survey->collection.volume;
    bool histograms = survey->arguments->histogram;
    size_t left = LIST_COUNT(uint32_t, chosen);
    uint64_t size = 0;
    LIST_EACH(const uint32_t, index, chosen)
        size += volume_totals(volume, *index, volume_item(volume, *index)->end).data_size;
    survey->progress = progress_begin("reading", size << histograms);
    NEW_RAW(survey->batch, min_u64(left, SWEEP_SUBJECTS), err);
    LIST_EACH(const uint32_t, index, chosen) {
        TRY(stats_begin(&survey->collection, *index, &survey->batch[survey->begun++], err));
        if (--left && survey->begun < SWEEP_SUBJECTS)
            continue;
        TRY(stats_take(survey->batch, survey->begun, histograms, &survey->progress, err));
        TRY(print_batch(survey, err));
        end_batch(survey);
    }
    return grid_flush(&survey->grid, err);
}

int command_stats(struct arguments *arguments, struct error *err)
{
    __attribute__((cleanup(survey_free))) struct survey survey = {
        arguments, .grid = {.alignment = "lllrrrrrrrl"}};
    AUTO_BYTES struct bytes chosen = {0};
    const char *glob = arguments->count > 1 ? arguments->operands[1] : NULL;
    TRY(collection_open(arguments, 0, &survey.collection, err));
    TRY(tensors_choose(survey.collection.volume, glob, &chosen, err));
    if (glob && !chosen.size)
        return fail(err, ENOENT, "no tensor matches '%s'", glob);
    if (!arguments->json)
        bytes_printf(&survey.grid.rows, HEADING);
    TRY(take_all(&survey, &chosen, err));

    if (arguments->check && survey.without_values) {
        error_set(err, ENODATA, "could not check %" PRIu64 " tensor%s without defined values",
                  survey.without_values, plural(survey.without_values));
        fflush(stdout);
        report(arguments->subject, err->text);
    }
    if (survey.vast)
        return fail(err, EFBIG, "skipped %" PRIu64 " tensor%s with " TOO_VAST, survey.vast,
                    plural(survey.vast));
    arguments->answer_is_no = arguments->check && survey.bad;
    return 0;
}
