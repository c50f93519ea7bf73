#include <stdio.h>
#include <time.h>

#include "codec/cache/entry.h"
#include "codec/cache/inventory.h"
#include "codec/cache/room.h"
#include "codec/values/verify.h"
#include "fs/cli/commands.h"

struct row {
    const struct holding *holding;
    struct bytes content;
    struct about about;
};

static void rows_free(struct bytes *rows)
{
    LIST_EACH(struct row, row, rows)
        bytes_free(&row->content);
    bytes_free(rows);
}

static int compare_rows(const void *first, const void *second)
{
    const struct row *a = first;
    const struct row *b = second;
    int order = span_compare(a->about.label, b->about.label);
    return order ? order
                 : (a->holding->last_used < b->holding->last_used) -
                       (a->holding->last_used > b->holding->last_used);
}

/* By source, and its latest version first. */
static int make_rows(const struct cache_folder *folder, const struct inventory *inventory,
                     struct bytes *rows, struct error *err)
{
    LIST_EACH(const struct holding, holding, &inventory->holdings) {
        struct row *row = holding->chunk_count ? bytes_grow(rows, sizeof *row) : NULL;
        if (!row)
            continue;
        *row = (struct row){.holding = holding};
        if (!about_read(folder, holding->name, &row->content, &row->about))
            row->about = (struct about){NOT_SET, .label = span_of("(unknown)")};
    }
    if (rows->size)
        qsort(rows->data, LIST_COUNT(struct row, rows), sizeof(struct row), compare_rows);
    return bytes_check(rows, err);
}

static void print_row(const struct row *row)
{
    time_t used = row->holding->last_used / 1000000;
    char when[32] = "in use";
    char source[PATH_MAX];
    if (!row->holding->in_use)
        strftime(when, sizeof when, "%F %R", localtime_r(&used, &(struct tm){0}));
    text_printable(source, sizeof source, row->about.label);
    printf("%10s  %10s  %-16s  %s\n", format_size(row->holding->bytes).text,
           row->about.size == NOT_SET ? "" : format_size(row->about.size).text, when, source);
}

static int print_json(const struct row *row, struct error *err)
{
    AUTO_BYTES struct bytes line = {0};
    AUTO(json_decref)
    json_t *json = json_pack(
        "{so so so sI sb}", "source", json_from_text(row->about.label), "bytes",
        json_from_u64(row->holding->bytes), "size",
        row->about.size == NOT_SET ? json_null() : json_from_u64(row->about.size), "last_used",
        (json_int_t)(row->holding->last_used / 1000000), "in_use", row->holding->in_use);
    TRY(json ? json_write(json, false, &line, err) : fail_memory(err));
    fwrite(line.data, 1, line.size, stdout);
    return 0;
}

int command_cache(struct arguments *arguments, struct error *err)
{
    AUTO(cache_folder_close) struct cache_folder *folder = NULL;
    AUTO_INVENTORY struct inventory inventory = {0};
    __attribute__((cleanup(rows_free))) struct bytes rows = {0};
    char path[PATH_MAX];
    bool json = arguments->json;
    TRY(cache_folder_open(&arguments->location.open.cache, &folder, err));
    TRY(inventory_take(folder, &inventory, err));
    TRY(make_rows(folder, &inventory, &rows, err));
    if (!json && rows.size)
        printf("%10s  %10s  %-16s  %s\n", "ON DISK", "OF", "LAST USED", "SOURCE");
    LIST_EACH(const struct row, row, &rows)
        if (json)
            TRY(print_json(row, err));
        else
            print_row(row);
    text_printable(path, sizeof path, span_of(folder->path));
    if (!json)
        printf("%s of %s in %s\n", format_size(inventory.bytes).text,
               format_size(cache_limit(folder)).text, path);
    return 0;
}

int command_cache_prune(struct arguments *arguments, struct error *err)
{
    AUTO(cache_folder_close) struct cache_folder *folder = NULL;
    AUTO_LEDGER struct ledger ledger = {0};
    uint64_t freed;
    TRY(cache_folder_open(&arguments->location.open.cache, &folder, err));
    TRY(ledger_open(folder, &ledger, err));
    TRY(ledger_prune(&ledger, &freed, err));
    printf("freed %s; %s is in use\n", format_size(freed).text, format_size(ledger.used).text);
    return 0;
}

/* A mount goes on without such a source too. */
static void report_omission(void *subject, const struct error *why)
{
    report(*(const char **)subject, why->text);
}

int command_cache_fetch(struct arguments *arguments, struct error *err)
{
    arguments->location.open.cache.fetch = FETCH_NOW;
    arguments->location.open.witness = (struct witness){report_omission, &arguments->subject};
    for (int i = 0; i < arguments->count; i++)
        if (!location_is_remote(arguments->operands[i]))
            return fail(err, EINVAL, "cache fetch takes addresses, not local files");
    for (int i = 0; i < arguments->count; i++) {
        AUTO(volume_close) struct volume *volume = NULL;
        arguments->subject = arguments->operands[i];
        TRY(location_open_flat(arguments->subject, &arguments->location, &volume, err));
        /* Offline, it would be too late to replace a bad download. */
        if (!arguments->location.open.rules.permissive)
            TRY(volume_verify(volume, &(struct verification){.read_everything = true}, err));
    }
    return 0;
}
