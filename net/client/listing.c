/* From a server's catalog to one volume: a file, a model, or directories of links to them. */
#include "codec/cache/offline.h"
#include "codec/volume/fold.h"
#include "codec/volume/graft.h"
#include "net/client/catalog.h"
#include "net/client/remote.h"

#define LISTING_PATIENCE_MS 600000 /* With a server that shows meanwhile that it is alive. */

static int start_volume(const struct catalog *catalog, struct source *source,
                        struct volume **volume, struct builder **builder, struct error *err)
{
    TRY(builder_new_volume(catalog->options->rules, volume, builder, err));
    (*volume)->source = source_share(source);
    return 0;
}

static int complete_volume(const struct catalog *catalog, struct volume *listed,
                           struct volume **out, struct error *err)
{
    AUTO(builder_free) struct builder *builder = NULL;
    if (!listed->source)
        listed->source = source_share(catalog->source);
    listed->source->size = catalog->source->size; /* That has grown since a layer was put on it. */
    if (!is_folded(listed->kv)) {
        *out = volume_share(listed);
        return 0;
    }
    TRY(start_volume(catalog, listed->source, out, &builder, err));
    (*out)->format = listed->format;
    TRY(volume_set_kv(*out, listed->kv, err));
    return volume_unfold(listed, builder, err);
}

/* The first volume that lies in a folder itself gives it its metadata. */
static int add_member(struct builder *builder, const struct step *member, struct error *err)
{
    AUTO_GRAFT struct graft graft = {0};
    AUTO(link_close) struct link *link = NULL;
    struct volume *volume = builder->volume;
    uint32_t number;
    if (member->type == RECORD_FOLDER) {
        if (member->volume->modified > volume->modified)
            volume->modified = member->volume->modified;
        TRY(link_new(member->name, NULL, 0, member->volume, &link, err));
        return link_add_folder(builder, link, &number, err);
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
    if (catalog->options->cache.offline && !members->size)
        return 0;
    if (LIST_COUNT(struct step, members) == 1 && first->type == RECORD_VOLUME) {
        *out = volume_share(first->volume);
        return 0;
    }
    TRY(start_volume(catalog, catalog->source, out, &builder, err));
    (*out)->format = FORMAT_DIRECTORY;
    LIST_EACH(const struct step, member, members)
        TRY(add_member(builder, member, err));
    return 0;
}

/* Takes the steps from `*next` to the end of the folder. Offline, one without a whole volume gives
 * NULL. The caller closes `*out` in any case. */
static int assemble(const struct catalog *catalog, size_t *next, struct volume **out,
                    struct error *err)
{
    __attribute__((cleanup(steps_free))) struct bytes members = {0};
    while (*next < LIST_COUNT(struct step, &catalog->steps)) {
        AUTO(volume_close) struct volume *volume = NULL;
        struct step step = LIST_ITEMS(struct step, &catalog->steps)[(*next)++];
        if (step.type == RECORD_FOLDER_END)
            break;
        if (step.type == RECORD_VOLUME && step.volume) {
            TRY(complete_volume(catalog, step.volume, &volume, err));
        } else if (step.volume) {
            volume = volume_share(step.volume);
        } else if (step.type == RECORD_FOLDER) {
            TRY(assemble(catalog, next, &volume, err));
            if (volume)
                volume->stamp.version = step.hash;
        }
        if ((step.volume = TAKE(volume)))
            TRY(steps_add(&members, step, err));
    }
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
    c->attempt->timeout_ms = max_u64(c->attempt->timeout_ms, LISTING_PATIENCE_MS);
    TRY(request_write(c, stream, &(struct request){.key = listing->key}, err));
    return client_receive_bytes(c, stream, 0, MAX_CATALOG_SIZE, append_frame, listing->records,
                                err);
}

/* With a `version`, the answer is empty if that is still the one. */
static int fetch_records(struct lease *lease, struct span path, const char *version,
                         struct bytes *records, struct error *err)
{
    char key[PATH_MAX];
    TRY(*version
            ? path_format(key, err, CHANGES_KEY "%s/%.*s", version, SPAN_FORMAT(path))
            : path_format(key, err, CATALOG_KEY "%s%.*s", path.size ? "/" : "", SPAN_FORMAT(path)));
    return lease_call(lease, request_listing, &(struct listing_request){span_of(key), records},
                      err);
}

static int read_records(struct lease *lease, struct span records,
                        const struct open_options *options, const struct volume *before,
                        struct volume **out, struct error *err)
{
    AUTO(volume_close) struct volume *volume = NULL;
    AUTO_CATALOG struct catalog catalog = {0};
    if (before)
        lease->is_outdated = true; /* This listing may hold what we shall not claim. */
    TRY(catalog_read(lease, records, options, before, &catalog, err));
    if (assemble(&catalog, &(size_t){0}, &volume, err) != 0)
        return fail_within(err, "the server's catalog");
    if (!volume)
        return fail_not_cached(err);
    lease->version = catalog.version;
    *out = TAKE(volume);
    return 0;
}

int listing_fetch(struct lease *lease, const struct open_options *options, struct volume *before,
                  bool may_lag, struct volume **out, struct error *err)
{
    AUTO_BYTES struct bytes records = {0};
    AUTO_BYTES struct bytes address = {0};
    const struct endpoint *endpoint = &lease->peer->endpoint;
    struct span path = span_of(endpoint->unix_socket ? "" : endpoint->path);
    struct short_text version;
    peer_address(lease->peer, path, &address);
    TRY(bytes_check(&address, err));
    TRY(lease_begin_listing(lease, err));
    AUTO(lease_end_listing) struct lease *listing = lease;
    const char *known = before && may_lag ? lease->version.text : "";
    TRY(options->cache.offline
            ? offline_recall(&options->cache, bytes_span(&address), &records, err)
            : fetch_records(lease, path, known, &records, err));
    TRY(fingerprint(bytes_span(&records), &version, err));
    if (before && ((*known && !records.size) || strcmp(version.text, before->version.text) == 0)) {
        *out = volume_share(before);
        return 0;
    }
    if (!options->cache.offline)
        TRY(offline_remember(&options->cache, bytes_span(&address), bytes_span(&records), err));
    TRY(read_records(lease, bytes_span(&records), options, before, out, err));
    (*out)->version = version;
    return 0;
}
