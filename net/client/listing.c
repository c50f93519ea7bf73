/* From a server's catalog to volumes: one for each file or model, and directories of links to them.
 * They all share one source, and so one cache. */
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
    struct volume *volume;
};

struct catalog {
    struct read_rules rules;
    struct source *source;
    struct bytes steps;
    struct bytes buffers;    /* For the cache. */
    struct builder *builder; /* Of the latest volume, until another record ends it. */
    uint32_t numbered;       /* Its items and attachments. */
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
    bytes_free(&catalog->buffers);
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

static int end_volume(struct catalog *catalog, struct error *err)
{
    AUTO(builder_free) struct builder *builder = TAKE(catalog->builder);
    catalog->numbered = 0;
    return builder ? builder_finish(builder, err) : 0;
}

static int begin_volume(struct catalog *catalog, struct cursor in, struct error *err)
{
    struct span generation = cursor_counted(&in, 2);
    int64_t modified = (int64_t)cursor_number(&in, 8);
    struct volume *volume;
    REQUIRE(!in.overrun && generation.size <= 64 && in.rest.size < PATH_MAX, err,
            "a volume record is malformed");
    TRY(end_volume(catalog, err));
    TRY(ranges_add_volume(catalog->source, generation, in.rest, err));
    TRY(volume_new(&volume, err));
    volume->modified = modified;
    TRY(add_step(&catalog->steps, (struct step){RECORD_VOLUME, .volume = volume}, err));
    return builder_new(volume, catalog->rules, &catalog->builder, err);
}

static int add_buffer(struct catalog *catalog, unsigned number, uint64_t size, struct error *err)
{
    cache_note_buffer(&catalog->buffers, (struct extent){catalog->source->size, size});
    return ranges_add_buffer(catalog->source, catalog->numbered, number, size, err);
}

static int add_item(struct catalog *catalog, struct cursor in, struct error *err)
{
    struct new_item item = {.name = cursor_counted(&in, 2), .data_offset = catalog->source->size};
    const struct descriptor *d = &catalog->builder->descriptor;
    REQUIRE(!in.overrun, err, "an item record is malformed");
    item.descriptor = in.rest;
    TRY(builder_add(catalog->builder, &item, err));
    for (unsigned i = 0; i < d->buffer_count; i++)
        TRY(add_buffer(catalog, i, d->buffers[i].size, err));
    catalog->numbered++;
    return 0;
}

static int add_attachment(struct catalog *catalog, struct cursor in, struct error *err)
{
    struct kept file = {cursor_counted(&in, 2), KEPT_FILE, .whole = true};
    file.bytes = (struct extent){catalog->source->size, cursor_number(&in, 8)};
    REQUIRE(!in.overrun, err, "an attachment record is malformed");
    TRY(add_buffer(catalog, 0, file.bytes.size, err));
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
    if (!type || type > RECORD_ATTACHMENT)
        return 0; /* From a newer server. */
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

/* Takes the steps from `*next` to the end of the folder. The caller closes `*out` in any case. */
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
        TRY(step.type == RECORD_FOLDER ? assemble(catalog, next, depth + 1, &volume, err)
                                       : complete_volume(catalog, step.volume, &volume, err));
        step.volume = TAKE(volume);
        TRY(add_step(&members, step, err));
    }
    REQUIRE(!depth, err, "a folder has no end");
    return join_members(catalog, &members, out, err);
}

struct listing_request {
    struct span key;
    struct bytes *records;
};

static int request_listing(struct connection *c, void *context, struct error *err)
{
    const struct listing_request *listing = context;
    uint32_t stream = client_new_streams(c, 1);
    listing->records->size = 0;
    TRY(request_write(c, stream, &(struct request){.key = listing->key}, err));
    return client_receive_bytes(c, stream, MAX_CATALOG_SIZE, listing->records, NULL, err);
}

int listing_fetch(struct peer **peer, const struct open_options *options, struct volume **out,
                  struct error *err)
{
    __attribute__((cleanup(catalog_free))) struct catalog catalog = {.rules = options->rules};
    AUTO(volume_close) struct volume *volume = NULL;
    AUTO_BYTES struct bytes records = {0};
    const struct endpoint *endpoint = &(*peer)->endpoint;
    bool has_path = !endpoint->unix_socket && *endpoint->path;
    struct short_text version;
    char key[PATH_MAX];
    TRY(path_format(key, err, CATALOG_KEY "%s%s", has_path ? "/" : "",
                    has_path ? endpoint->path : ""));
    TRY(peer_call(*peer, request_listing, &(struct listing_request){span_of(key), &records}, err));
    size_t size = records.size;

    /* With the address in it, no server can plant data in the cache of another. */
    bytes_printf(&records, "%s:%s/%s", endpoint->host, endpoint->port, endpoint->path);
    TRY(bytes_check(&records, err));
    TRY(fingerprint(bytes_span(&records), &version, err));
    TRY(ranges_new(peer, &catalog.source, err));
    if (add_records(&catalog, span_at(records.data, size), err) != 0)
        return fail_within(err, "the server's catalog");
    TRY(cache_with_buffers(&catalog.source, &version, &catalog.buffers, options, err));
    if (assemble(&catalog, &(size_t){0}, 0, &volume, err) != 0)
        return fail_within(err, "the server's catalog");
    volume->version = version;
    *out = TAKE(volume);
    return 0;
}
