#include <math.h>
#include <stdio.h>

#include "codec/inspect/compare.h"
#include "codec/inspect/notation.h"
#include "codec/inspect/print.h"
#include "fs/cli/inspect.h"
#include "net/wire/endpoint.h"

/* For each `enum change`. */
static const struct {
    const char *word, *reason;
} changes[] = {
    [CHANGE_ADDED] = {"added", NULL},        [CHANGE_REMOVED] = {"removed", NULL},
    [CHANGE_SHAPE] = {"changed", "shape"},   [CHANGE_VALUES] = {"changed", "values"},
    [CHANGE_BYTES] = {"changed", "storage"}, [CHANGE_UNKNOWN] = {"unknown", "storage"},
};

struct diff {
    struct collection collections[2];
    struct tolerance tolerance;
    bool json;
    struct comparison *batch;
    size_t begun; /* Of the batch. */
    struct grid grid;
    struct progress progress;
    uint64_t counts[COUNT_OF(changes)];
    uint64_t retyped;    /* Of those that are the same. */
    long double largest; /* Among those. */
};

static void end_batch(struct diff *diff)
{
    while (diff->begun)
        comparison_free(&diff->batch[--diff->begun]);
}

static void diff_free(struct diff *diff)
{
    progress_end(&diff->progress);
    end_batch(diff);
    free(diff->batch);
    grid_free(&diff->grid);
    collection_free(&diff->collections[0]);
    collection_free(&diff->collections[1]);
}

/* Where only one of the two has a name, that is the one to show. */
static const struct specimen *named_side(const struct comparison *comparison)
{
    const struct specimen *a = &comparison->sides[0];
    bool has_name = a->collection && volume_item(a->collection->volume, a->index)->name_size;
    return has_name || !comparison->sides[1].collection ? a : &comparison->sides[1];
}

static bool are_whole(const struct comparison *comparison)
{
    return is_whole(&comparison->sides[0]) && is_whole(&comparison->sides[1]);
}

/* A cell: "old -> new", or just one if they are alike. */
static void put_both(const struct comparison *comparison,
                     void (*put)(const struct specimen *, struct bytes *), struct bytes *out)
{
    AUTO_BYTES struct bytes a = {0};
    AUTO_BYTES struct bytes b = {0};
    if (comparison->sides[0].collection)
        put(&comparison->sides[0], &a);
    if (comparison->sides[1].collection)
        put(&comparison->sides[1], &b);
    if (span_equal(bytes_span(&a), bytes_span(&b)))
        b.size = 0;
    bytes_printf(out, "\t%.*s%s%.*s", SPAN_FORMAT(a), a.size && b.size ? " -> " : "",
                 SPAN_FORMAT(b));
    out->failed |= a.failed || b.failed;
}

static void put_difference(const struct comparison *comparison, struct bytes *out)
{
    const struct specimen *sides = comparison->sides;
    const struct difference *difference = &comparison->difference;
    bytes_printf(out, "%" PRIu64 " of %" PRIu64 " differ%s, by up to ", difference->beyond,
                 sides->count, difference->beyond == 1 ? "s" : "");
    put_real(are_whole(comparison), difference->largest, out);
    if (sides->logical.rank) {
        bytes_printf(out, " at ");
        put_index(sides, difference->position, out);
    }
    for (size_t i = 0; i < 2; i++) {
        bytes_printf(out, i ? " -> " : ": ");
        notation_scalar(sides[i].logical.type, difference->values[i], out);
    }
}

static void put_row(const struct comparison *comparison, struct bytes *out)
{
    bytes_printf(out, "%s\t", changes[comparison->change].word);
    put_name(named_side(comparison), out);
    put_both(comparison, put_type, out);
    put_both(comparison, put_shape, out);
    bytes_printf(out, "\t");
    if (comparison->change == CHANGE_VALUES)
        put_difference(comparison, out);
    else if (comparison->change == CHANGE_SHAPE)
        bytes_printf(out, "another shape");
    else if (changes[comparison->change].reason)
        bytes_printf(out, "stored differently, and %s",
                     comparison->change == CHANGE_BYTES ? "has no defined values"
                                                        : "has far more values than bytes");
    bytes_printf(out, "\n");
}

static int add_side(const struct comparison *comparison, size_t side, json_t *line,
                    struct error *err)
{
    const struct specimen *specimen = &comparison->sides[side];
    if (!specimen->collection)
        return 0;
    json_t *about =
        json_pack("{so so}", "dtype", json_of_type(specimen), "shape", json_of_shape(specimen));
    TRY(json_put(line, side ? "b" : "a", about, err));
    if (comparison->change != CHANGE_VALUES)
        return 0;
    return json_put(
        about, "value",
        json_from_number(specimen->logical.type->kind, comparison->difference.values[side]), err);
}

static int put_line(const struct comparison *comparison, struct bytes *out, struct error *err)
{
    const struct difference *difference = &comparison->difference;
    AUTO(json_decref)
    json_t *line =
        json_pack("{so ss ss*}", "name", json_of_name(named_side(comparison)), "status",
                  changes[comparison->change].word, "reason", changes[comparison->change].reason);
    if (comparison->change == CHANGE_VALUES) {
        TRY(json_put(line, "max_difference",
                     json_of_real(are_whole(comparison), difference->largest), err));
        TRY(json_put(line, "index", json_of_index(comparison->sides, difference->position), err));
        TRY(json_put(line, "differing", json_from_u64(difference->beyond), err));
        TRY(json_put(line, "count", json_from_u64(comparison->sides->count), err));
    }
    TRY(add_side(comparison, 0, line, err));
    TRY(add_side(comparison, 1, line, err));
    return json_write(line, false, out, err);
}

static int print_batch(struct diff *diff, struct error *err)
{
    progress_end(&diff->progress);
    for (const struct comparison *one = diff->batch; one < diff->batch + diff->begun; one++) {
        diff->counts[one->change]++;
        if (one->change == CHANGE_NONE) {
            diff->retyped += one->sides[0].logical.type != one->sides[1].logical.type;
            diff->largest = fmaxl(diff->largest, one->difference.largest);
        } else if (diff->json) {
            TRY(put_line(one, &diff->grid.rows, err));
        } else {
            put_row(one, &diff->grid.rows);
        }
    }
    return grid_flush(&diff->grid, err);
}

static int compare_all(struct diff *diff, struct error *err)
{
    AUTO_BYTES struct bytes matches = {0};
    const struct volume *volumes[] = {diff->collections[0].volume, diff->collections[1].volume};
    TRY(tensors_match(volumes, &matches, err));
    size_t left = LIST_COUNT(struct match, &matches);
    diff->progress =
        progress_begin("comparing", volume_totals(volumes[0], 0, volumes[0]->count).data_size);
    NEW_RAW(diff->batch, min_u64(left, SWEEP_SUBJECTS), err);
    LIST_EACH(const struct match, match, &matches) {
        TRY(comparison_begin(diff->collections, *match, diff->tolerance,
                             &diff->batch[diff->begun++], err));
        if (--left && diff->begun < SWEEP_SUBJECTS)
            continue;
        TRY(comparisons_run(diff->batch, diff->begun, &diff->progress, err));
        TRY(print_batch(diff, err));
        end_batch(diff);
    }
    return 0;
}

static uint64_t count_changed(const struct diff *diff)
{
    return diff->counts[CHANGE_SHAPE] + diff->counts[CHANGE_VALUES] + diff->counts[CHANGE_BYTES];
}

static void print_summary(const struct diff *diff)
{
    uint64_t same = diff->counts[CHANGE_NONE];
    if (count_changed(diff))
        printf("%" PRIu64 " changed, ", count_changed(diff));
    for (enum change change = CHANGE_ADDED; change <= CHANGE_REMOVED; change++)
        if (diff->counts[change])
            printf("%" PRIu64 " %s, ", diff->counts[change], changes[change].word);
    printf("%" PRIu64 " tensor%s the same", same, plural(same));
    if (diff->largest > 0)
        printf(" to within %.6Lg", diff->largest);
    if (diff->retyped)
        printf(" (%" PRIu64 " in another type)", diff->retyped);
    putchar('\n');
}

static int parse_tolerance(const char *name, const char *text, double *value, struct error *err)
{
    char *end;
    *value = text ? strtod(text, &end) : 0;
    if (text && (*end || !isfinite(*value) || *value < 0))
        return fail(err, EINVAL, "%s takes a number of at least 0, such as 1e-5", name);
    return 0;
}

int command_diff(struct arguments *arguments, struct error *err)
{
    __attribute__((cleanup(diff_free))) struct diff diff = {.json = arguments->json,
                                                            .grid = {.alignment = "lllll"}};
    TRY(parse_tolerance("atol", arguments->atol, &diff.tolerance.absolute, err));
    TRY(parse_tolerance("rtol", arguments->rtol, &diff.tolerance.relative, err));
    if (strcmp(arguments->operands[0], "-") == 0 && strcmp(arguments->operands[1], "-") == 0)
        return fail(err, EINVAL, "only one of A and B can be standard input");
    /* A directory gets the names that `pack` would give it, or those that `serve` would. */
    arguments->location.open.as_one =
        !is_level3_url(arguments->operands[0]) && !is_level3_url(arguments->operands[1]);
    for (int side = 0; side < 2; side++)
        TRY(collection_open(arguments, side, &diff.collections[side], err));

    int result = compare_all(&diff, err);
    arguments->subject = NULL;
    for (int side = 1; side >= 0; side--)
        if (diff.collections[side].failed) { /* Both may have, on different threads. */
            arguments->subject = arguments->operands[side];
            *err = diff.collections[side].fault;
        }
    TRY(result);
    if (!diff.json)
        print_summary(&diff);
    uint64_t unknown = diff.counts[CHANGE_UNKNOWN];
    if (unknown)
        return fail(err, EFBIG, "could not compare %" PRIu64 " tensor%s", unknown, plural(unknown));
    arguments->answer_is_no =
        count_changed(&diff) || diff.counts[CHANGE_ADDED] || diff.counts[CHANGE_REMOVED];
    return 0;
}
