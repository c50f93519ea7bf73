/* From a server's catalog to volumes: one for each file or model, and directories of links to them.
 * They all share one source, in which each has its own entry of the cache. */
#include "codec/cache/cached.h"
#include "codec/cache/offline.h"
#include "codec/volume/fold.h"
#include "codec/volume/graft.h"
#include "net/client/ranges.h"
#include "net/client/remote.h"
#include "net/wire/conventions.h"

enum { MAX_STEPS = 1 << 22 };

/* What the records say, in their order. */
struct step {
    enum record_type type; /* A volume, or the start or end of a folder. */
    struct span name;
    struct volume *volume; /* NULL for one that is left out. */
};

struct catalog {
    struct read_rules rules;
    bool offline;
    const struct peer *peer;
    struct source *ranges;
    struct source *source; /* Those, through the cache. */
    struct bytes steps;

    /* Of the latest volume, until another record ends it. */
    struct builder *builder;
    uint32_t numbered; /* Its items and attachments. */
    uint64_t start;    /* In the source. */
    struct span generation;
    struct bytes label;
    struct bytes identity; /* The records that tell of its bytes. */
    bool has_attachments;
};

static void steps_free(struct bytes *steps)
{
    LIST_EACH(struct step, step, steps)
        volume_close(step->volume);
    bytes_free(steps);
}

static void catalog_free(struct catalog *catalog)
{
    builder_free(catalog->builder);
    steps_free(&catalog->steps);
    bytes_free(&catalog->label);
    bytes_free(&catalog->identity);
    source_close(catalog->source);
}

/* Takes over the step's volume, also on failure. */
static int add_step(struct bytes *steps, struct step step, struct error *err)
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
    if (catalog->offline && !cached_keep_whole(catalog->source, all)) {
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
    peer_address(catalog->peer, path, &catalog->label);
    peer_address(catalog->peer, span_of(""), &catalog->identity);

    TRY(volume_new(&volume, err));
    volume->modified = modified;
    TRY(add_step(&catalog->steps, (struct step){RECORD_VOLUME, .volume = volume}, err));
    return builder_new(volume, catalog->rules, &catalog->builder, err);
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

static int add_record(struct catalog *catalog, uint64_t type, struct span content,
                      struct error *err)
{
    struct cursor in = {content, false};
    if (type == RECORD_CHECKED)
        ranges_use_checked(catalog->ranges);
    if (!type || type > RECORD_ATTACHMENT)
        return 0; /* The rest are from a newer server. */
    REQUIRE(LIST_COUNT(struct step, &catalog->steps) < MAX_STEPS, err,
            "there are more volumes and folders than the limit of %d", MAX_STEPS);
    if (type == RECORD_VOLUME)
        return begin_volume(catalog, in, err);
    if (type == RECORD_FOLDER || type == RECORD_FOLDER_END) {
        TRY(end_volume(catalog, err));
        return add_step(&catalog->steps, (struct step){(enum record_type)type, content, NULL}, err);
    }
    REQUIRE(catalog->builder, err, "a record has no volume");
    if (type == RECORD_ITEM || type == RECORD_ATTACHMENT)
        return (type == RECORD_ITEM ? add_item : add_attachment)(catalog, in, err);
    return type == RECORD_KV ? add_kv(catalog->builder->volume, content, err)
                             : add_about(catalog->builder->volume, in, err);
}

static int add_records(struct catalog *catalog, struct span records, struct error *err)
{
    for (struct cursor in = {records, false}; in.rest.size;) {
        uint64_t type = cursor_number(&in, 1);
        struct span content = cursor_counted(&in, 4);
        REQUIRE(!in.overrun, err, "a record is cut short");
        TRY(add_record(catalog, type, content, err));
        if (type == RECORD_VOLUME || type == RECORD_ITEM || type == RECORD_ATTACHMENT)
            record_put(&catalog->identity, (enum record_type)type, NULL, content);
    }
    return end_volume(catalog, err);
}

static int start_volume(const struct catalog *catalog, struct volume **volume,
                        struct builder **builder, struct error *err)
{
    TRY(builder_new_volume(catalog->rules, volume, builder, err));
    (*volume)->source = source_share(catalog->source);
    return 0;
}

static int complete_volume(const struct catalog *catalog, struct volume *listed,
                           struct volume **out, struct error *err)
{
    AUTO(builder_free) struct builder *builder = NULL;
    listed->source = source_share(catalog->source);
    if (!is_folded(listed->kv)) {
        *out = volume_share(listed);
        return 0;
    }
    TRY(start_volume(catalog, out, &builder, err));
    (*out)->format = listed->format;
    TRY(volume_set_kv(*out, listed->kv, err));
    return volume_unfold(listed, builder, err);
}

/* The first volume that lies in a folder itself gives it its metadata. */
static int add_member(struct builder *builder, const struct step *member, struct error *err)
{
    AUTO_GRAFT struct graft graft = {0};
    struct volume *volume = builder->volume;
    uint32_t number;
    if (member->type == RECORD_FOLDER) {
        if (member->volume->modified > volume->modified)
            volume->modified = member->volume->modified;
        if (!volume->links)
            TRY(links_new(volume, NULL, err));
        return link_add_folder(builder, (struct link){member->name, 0, member->volume}, &number,
                               err);
    }
    if (volume->format == FORMAT_DIRECTORY) {
        volume->format = member->volume->format;
        volume->was_folder = member->volume->was_folder;
        TRY(volume_set_kv(volume, member->volume->kv, err));
    }
    TRY(graft_begin(&graft, builder, member->volume, err));
    TRY(graft_all(&graft, err));
    return graft_files(&graft, span_of(""), err);
}

static int join_members(const struct catalog *catalog, const struct bytes *members,
                        struct volume **out, struct error *err)
{
    AUTO(builder_free) struct builder *builder = NULL;
    const struct step *first = LIST_ITEMS(struct step, members);
    if (catalog->offline && !members->size)
        return 0;
    if (LIST_COUNT(struct step, members) == 1 && first->type == RECORD_VOLUME) {
        *out = volume_share(first->volume);
        return 0;
    }
    TRY(start_volume(catalog, out, &builder, err));
    (*out)->format = FORMAT_DIRECTORY;
    LIST_EACH(const struct step, member, members)
        TRY(add_member(builder, member, err));
    return 0;
}

/* Takes the steps from `*next` to the end of the folder. Offline, one without a whole volume gives
 * NULL. The caller closes `*out` in any case. */
static int assemble(const struct catalog *catalog, size_t *next, unsigned depth,
                    struct volume **out, struct error *err)
{
    __attribute__((cleanup(steps_free))) struct bytes members = {0};
    REQUIRE(depth < DEFAULT_MAX_DEPTH, err, "a folder lies deeper than %d levels",
            DEFAULT_MAX_DEPTH);
    while (*next < LIST_COUNT(struct step, &catalog->steps)) {
        AUTO(volume_close) struct volume *volume = NULL;
        struct step step = LIST_ITEMS(struct step, &catalog->steps)[(*next)++];
        if (step.type == RECORD_FOLDER_END) {
            REQUIRE(depth, err, "there is no folder to close");
            return join_members(catalog, &members, out, err);
        }
        if (step.type == RECORD_FOLDER)
            TRY(assemble(catalog, next, depth + 1, &volume, err));
        else if (step.volume)
            TRY(complete_volume(catalog, step.volume, &volume, err));
        if ((step.volume = TAKE(volume)))
            TRY(add_step(&members, step, err));
    }
    REQUIRE(!depth, err, "a folder has no end");
    return join_members(catalog, &members, out, err);
}

struct listing_request {
    struct span key;
    struct bytes *records;
};

static int append_frame(struct connection *c, void *records, struct extent frame, struct error *err)
{
    uint8_t *room = bytes_grow(records, frame.size);
    return room ? connection_read(c, room, frame.size, err) : fail_memory(err);
}

static int request_listing(struct connection *c, void *context, struct error *err)
{
    const struct listing_request *listing = context;
    uint32_t stream = client_new_streams(c, 1);
    listing->records->size = 0;
    TRY(request_write(c, stream, &(struct request){.key = listing->key}, err));
    return client_receive_bytes(c, stream, 0, MAX_CATALOG_SIZE, append_frame, listing->records,
                                err);
}

static int fetch_records(struct peer *peer, struct span path, struct bytes *records,
                         struct error *err)
{
    char key[PATH_MAX];
    TRY(path_format(key, err, CATALOG_KEY "%s%.*s", path.size ? "/" : "", SPAN_FORMAT(path)));
    return peer_call(peer, request_listing, &(struct listing_request){span_of(key), records}, err);
}

static int read_catalog(struct peer **peer, struct span records, const struct open_options *options,
                        struct volume **out, struct error *err)
{
    __attribute__((cleanup(catalog_free))) struct catalog catalog = {
        .rules = options->rules, .offline = options->cache.offline, .peer = *peer};
    TRY(ranges_new(peer, &catalog.source, err));
    catalog.ranges = catalog.source;
    TRY(cached_wrap(&catalog.source, &options->cache, options->timeout_ms, err));
    if (add_records(&catalog, records, err) != 0)
        return fail_within(err, "the server's catalog");
    TRY(cached_settle(catalog.source, err));
    if (assemble(&catalog, &(size_t){0}, 0, out, err) != 0)
        return fail_within(err, "the server's catalog");
    return *out ? 0 : fail_not_cached(err);
}

int listing_fetch(struct peer **peer, const struct open_options *options, struct volume **out,
                  struct error *err)
{
    AUTO(volume_close) struct volume *volume = NULL;
    AUTO_BYTES struct bytes records = {0};
    AUTO_BYTES struct bytes address = {0};
    struct span path = span_of((*peer)->endpoint.unix_socket ? "" : (*peer)->endpoint.path);
    peer_address(*peer, path, &address);
    TRY(bytes_check(&address, err));
    if (options->cache.offline) {
        TRY(offline_recall(&options->cache, bytes_span(&address), &records, err));
    } else {
        TRY(fetch_records(*peer, path, &records, err));
        TRY(offline_remember(&options->cache, bytes_span(&address), bytes_span(&records), err));
    }
    TRY(read_catalog(peer, bytes_span(&records), options, &volume, err));
    TRY(fingerprint(bytes_span(&records), &volume->version, err));
    *out = TAKE(volume);
    return 0;
}
