#include "net/client/catalog.h"

#include <stdio.h>

#include "codec/cache/cached.h"
#include "codec/integrity/checked.h"
#include "codec/volume/kept.h"
#include "codec/volume/kv.h"
#include "net/client/ranges.h"

enum { MAX_STEPS = 1 << 22 };

void steps_free(struct bytes *steps)
{
    LIST_EACH(struct step, step, steps)
        volume_close(step->volume);
    bytes_free(steps);
}

void catalog_free(struct catalog *catalog)
{
    builder_free(catalog->builder);
    steps_free(&catalog->steps);
    table_free(&catalog->held);
    table_free(&catalog->known);
    bytes_free(&catalog->known_list);
    bytes_free(&catalog->label);
    bytes_free(&catalog->identity);
    source_close(catalog->source);
}

int steps_add(struct bytes *steps, struct step step, struct error *err)
{
    LIST_ADD(steps, step);
    if (steps->failed)
        volume_close(step.volume);
    return bytes_check(steps, err);
}

/* Gives the buffers since the last part an entry. With the server's address in its identity, no
 * server can plant data in the cache of another. */
static int end_part(struct catalog *catalog, struct error *err)
{
    TRY(bytes_check(&catalog->identity, err));
    TRY(bytes_check(&catalog->label, err));
    return cached_add_part(catalog->source, catalog->ranges->size - catalog->source->size,
                           catalog->generation.size ? bytes_span(&catalog->identity) : span_of(""),
                           (char *)catalog->label.data, err);
}

static int end_volume(struct catalog *catalog, struct error *err)
{
    AUTO(builder_free) struct builder *builder = TAKE(catalog->builder);
    if (!builder)
        return 0;
    TRY(builder_finish(builder, err));
    TRY(end_part(catalog, err));
    struct extent all = {catalog->start, catalog->source->size - catalog->start};
    struct step *step =
        LIST_ITEMS(struct step, &catalog->steps) + LIST_COUNT(struct step, &catalog->steps) - 1;
    if (catalog->options->cache.offline && !cached_keep_whole(catalog->source, all)) {
        builder_free(TAKE(builder));
        volume_close(TAKE(step->volume));
    }
    return 0;
}

static int begin_volume(struct catalog *catalog, struct cursor in, struct error *err)
{
    struct span generation = cursor_counted(&in, 2);
    int64_t modified = (int64_t)cursor_number(&in, 8);
    struct span path = in.rest;
    struct volume *volume;
    REQUIRE(!in.overrun && generation.size <= 64 && in.rest.size < PATH_MAX, err,
            "a volume record is malformed");
    TRY(end_volume(catalog, err));
    TRY(ranges_add_volume(catalog->ranges, generation, in.rest, err));
    catalog->start = catalog->source->size;
    catalog->generation = generation;
    catalog->label.size = catalog->identity.size = catalog->numbered = 0;
    catalog->has_attachments = false;
    span_split(&path, '/'); /* An id starts with its kind. */
    peer_address(catalog->lease->peer, path, &catalog->label);
    peer_address(catalog->lease->peer, span_of(""), &catalog->identity);

    TRY(volume_new(&volume, err));
    volume->modified = modified;
    TRY(steps_add(&catalog->steps, (struct step){RECORD_VOLUME, .volume = volume}, err));
    if (generation.size && !catalog->options->cache.offline &&
        table_next(&catalog->held, &(struct table_search){hash_span(0, generation), 0},
                   &(uint32_t){0}))
        TRY(lease_claim(catalog->lease, volume, generation, in.rest, err));
    return builder_new(volume, catalog->options->rules, &catalog->builder, err);
}

static int add_item(struct catalog *catalog, struct cursor in, struct error *err)
{
    struct new_item item = {.name = cursor_counted(&in, 2), .data_offset = catalog->ranges->size};
    const struct descriptor *d = &catalog->builder->descriptor;
    REQUIRE(!in.overrun, err, "an item record is malformed");
    item.descriptor = in.rest;
    TRY(builder_add(catalog->builder, &item, err));
    for (unsigned i = 0; i < d->buffer_count; i++)
        TRY(ranges_add_buffer(catalog->ranges, catalog->numbered, i, d->buffers[i].size, err));
    catalog->numbered++;
    return 0;
}

/* They are buffers only in the listing of a directory. So they have an entry of their own, and the
 * items have the same one in any listing. */
static int begin_attachments(struct catalog *catalog, struct error *err)
{
    TRY(end_part(catalog, err));
    bytes_printf(&catalog->label, " (attachments)");
    catalog->has_attachments = true;
    return 0;
}

static int add_attachment(struct catalog *catalog, struct cursor in, struct error *err)
{
    struct kept file = {cursor_counted(&in, 2), KEPT_FILE, .whole = true};
    file.bytes = (struct extent){catalog->ranges->size, cursor_number(&in, 8)};
    REQUIRE(!in.overrun, err, "an attachment record is malformed");
    if (!catalog->has_attachments)
        TRY(begin_attachments(catalog, err));
    TRY(ranges_add_buffer(catalog->ranges, catalog->numbered, 0, file.bytes.size, err));
    catalog->numbered++;
    return kept_path_is_safe(file.path) ? kept_add(catalog->builder->volume, file, NULL, err) : 0;
}

static int add_kv(struct volume *volume, struct span section, struct error *err)
{
    TRY(kv_validate(section, err));
    return volume_set_kv(volume, section, err);
}

static int add_about(struct volume *volume, struct cursor in, struct error *err)
{
    uint64_t format = cursor_number(&in, 1);
    volume->format = format <= FORMAT_FOLDER ? (enum volume_format)format : FORMAT_FOREIGN;
    return in.rest.size ? add_kv(volume, in.rest, err) : 0;
}

/* The volume has no source until the catalog has been read, unless it is this one. */
static int add_checks(struct catalog *catalog, uint64_t type, struct cursor in, struct error *err)
{
    struct volume *volume = catalog->builder->volume;
    if (!volume->source)
        TRY(checked_new(catalog->source, span_of(""), &volume->source, err));
    if (type == RECORD_VOUCHED) {
        checked_vouch(volume->source);
        return 0;
    }
    uint64_t index = cursor_number(&in, 4);
    unsigned block_bits = (unsigned)cursor_number(&in, 1);
    REQUIRE(!in.overrun, err, "a record of checksums is malformed");
    REQUIRE(index < catalog->builder->count, err, "there are checksums for no item");
    return checked_add(volume->source, volume_item(volume, (uint32_t)index),
                       (struct block_sums){block_bits, in.rest}, err)
               ? volume_blame(volume, (uint32_t)index, err)
               : 0;
}

struct record {
    uint64_t type;
    struct span content;
};

static bool next_record(struct cursor *in, struct record *out)
{
    if (!in->rest.size)
        return false;
    out->type = cursor_number(in, 1);
    out->content = cursor_counted(in, 4);
    return !in->overrun;
}

/* Gives the records from `in` to the end of their folder. */
static struct span rest_of_folder(struct cursor in)
{
    struct span all = in.rest;
    struct record record;
    for (size_t depth = 1; depth && next_record(&in, &record);)
        depth = depth + (record.type == RECORD_FOLDER) - (record.type == RECORD_FOLDER_END);
    return span_at(all.data, all.size - in.rest.size);
}

static struct volume *find_known(const struct catalog *catalog, uint64_t hash)
{
    uint32_t number;
    for (struct table_search search = {hash, 0}; table_next(&catalog->known, &search, &number);) {
        struct volume *volume = LIST_ITEMS(struct volume *, &catalog->known_list)[number];
        if (volume->stamp.version == hash)
            return volume;
    }
    return NULL;
}

static int begin_folder(struct catalog *catalog, struct span name, struct cursor *in,
                        struct error *err)
{
    REQUIRE(catalog->depth < DEFAULT_MAX_DEPTH, err, "a folder lies deeper than %d levels",
            DEFAULT_MAX_DEPTH);
    struct span inside = rest_of_folder(*in);
    struct step step = {RECORD_FOLDER, name, .hash = hash_span(hash_span(0, name), inside)};
    TRY(end_volume(catalog, err));
    if ((step.volume = find_known(catalog, step.hash))) {
        volume_share(step.volume);
        cursor_take(in, inside.size);
    }
    catalog->depth += !step.volume;
    return steps_add(&catalog->steps, step, err);
}

static int end_folder(struct catalog *catalog, struct error *err)
{
    REQUIRE(catalog->depth--, err, "there is no folder to close");
    TRY(end_volume(catalog, err));
    return steps_add(&catalog->steps, (struct step){.type = RECORD_FOLDER_END}, err);
}

static int add_record(struct catalog *catalog, struct record record, struct cursor *rest,
                      struct error *err)
{
    struct cursor in = {record.content, false};
    uint64_t type = record.type;
    if (type == RECORD_LEFT_OUT) {
        error_set(err, EBADMSG, "the server cannot read %.*s", SPAN_FORMAT(record.content));
        return pass_over(&catalog->options->witness, err);
    }
    if ((type == RECORD_SUMS || type == RECORD_VOUCHED) && catalog->builder)
        return add_checks(catalog, type, in, err);
    if (!type || type > RECORD_ATTACHMENT)
        return 0; /* It was about the whole catalog, or is from a newer server. */
    REQUIRE(LIST_COUNT(struct step, &catalog->steps) < MAX_STEPS, err,
            "there are more volumes and folders than the limit of %d", MAX_STEPS);
    if (type == RECORD_VOLUME)
        return begin_volume(catalog, in, err);
    if (type == RECORD_FOLDER)
        return begin_folder(catalog, record.content, rest, err);
    if (type == RECORD_FOLDER_END)
        return end_folder(catalog, err);
    REQUIRE(catalog->builder, err, "a record has no volume");
    if (type == RECORD_ITEM || type == RECORD_ATTACHMENT)
        return (type == RECORD_ITEM ? add_item : add_attachment)(catalog, in, err);
    return type == RECORD_KV ? add_kv(catalog->builder->volume, record.content, err)
                             : add_about(catalog->builder->volume, in, err);
}

/* Takes the records that are about the whole catalog, wherever they are. */
static int look_ahead(struct catalog *catalog, struct span records, struct error *err)
{
    struct cursor in = {records, false};
    for (struct record record; next_record(&in, &record);) {
        uint64_t hash = record.type == RECORD_HELD ? hash_span(0, record.content) : 0;
        if (record.type == RECORD_CHECKED)
            ranges_use_checked(catalog->ranges);
        if (hash && !table_next(&catalog->held, &(struct table_search){hash, 0}, &(uint32_t){0}))
            TRY(table_add(&catalog->held, hash, 0, err));
        if (record.type == RECORD_VERSION && record.content.size < sizeof catalog->version.text)
            snprintf(catalog->version.text, sizeof catalog->version.text, "%.*s",
                     SPAN_FORMAT(record.content));
    }
    REQUIRE(!in.overrun, err, "a record is cut short");
    return 0;
}

static int add_records(struct catalog *catalog, struct span records, struct error *err)
{
    struct cursor in = {records, false};
    TRY(look_ahead(catalog, records, err));
    for (struct record record; next_record(&in, &record);) {
        TRY(add_record(catalog, record, &in, err));
        if (record.type == RECORD_VOLUME || record.type == RECORD_ITEM ||
            record.type == RECORD_ATTACHMENT)
            record_put(&catalog->identity, (enum record_type)record.type, NULL, record.content);
    }
    REQUIRE(!catalog->depth, err, "a folder has no end");
    return end_volume(catalog, err);
}

static int learn_folders(struct catalog *catalog, const struct volume *volume, struct error *err)
{
    LIST_EACH(struct link *const, link, &volume->links) {
        struct volume *folder = (*link)->target;
        uint32_t number = (uint32_t)LIST_COUNT(struct volume *, &catalog->known_list);
        if (find_known(catalog, folder->stamp.version))
            continue;
        LIST_ADD(&catalog->known_list, folder);
        TRY(bytes_check(&catalog->known_list, err));
        TRY(table_add(&catalog->known, folder->stamp.version, number, err));
        TRY(learn_folders(catalog, folder, err));
    }
    return 0;
}

int catalog_read(struct lease *lease, struct span records, const struct open_options *options,
                 const struct volume *before, struct catalog *out, struct error *err)
{
    *out = (struct catalog){options, .lease = lease};
    TRY(ranges_new(lease->peer, &out->ranges, err));
    out->source = out->ranges;
    TRY(cached_wrap(&out->source, &options->cache, options->timeout_ms, err));
    if (before)
        TRY(learn_folders(out, before, err));
    if (add_records(out, records, err) != 0)
        return fail_within(err, "the server's catalog");
    return cached_settle(out->source, err);
}
