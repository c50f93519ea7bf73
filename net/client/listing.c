/* From a server's catalog to one volume: a file, a model, or directories of links to them. */
#include "codec/cache/offline.h"
#include "codec/volume/fold.h"
#include "codec/volume/graft.h"
#include "net/client/catalog.h"
#include "net/client/remote.h"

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
            TRY(steps_add(&members, step, err));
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

int listing_fetch(struct peer **peer, const struct open_options *options, struct volume **out,
                  struct error *err)
{
    AUTO(volume_close) struct volume *volume = NULL;
    AUTO_BYTES struct bytes records = {0};
    AUTO_BYTES struct bytes address = {0};
    AUTO_CATALOG struct catalog catalog = {0};
    struct span path = span_of((*peer)->endpoint.unix_socket ? "" : (*peer)->endpoint.path);
    peer_address(*peer, path, &address);
    TRY(bytes_check(&address, err));
    if (options->cache.offline) {
        TRY(offline_recall(&options->cache, bytes_span(&address), &records, err));
    } else {
        TRY(fetch_records(*peer, path, &records, err));
        TRY(offline_remember(&options->cache, bytes_span(&address), bytes_span(&records), err));
    }
    TRY(catalog_read(peer, bytes_span(&records), options, &catalog, err));
    if (assemble(&catalog, &(size_t){0}, 0, &volume, err) != 0)
        return fail_within(err, "the server's catalog");
    if (!volume)
        return fail_not_cached(err);
    TRY(fingerprint(bytes_span(&records), &volume->version, err));
    *out = TAKE(volume);
    return 0;
}
