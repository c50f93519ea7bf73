/* A server's buffers, laid end to end, are the bytes of this source. */
#include <stdio.h>

#include "codec/base/sort.h"
#include "codec/volume/kv.h"
#include "net/client/remote.h"
#include "net/wire/conventions.h"

/* Requests in flight on one connection. They must fit the socket's buffer, or both ends could be
 * stuck sending. */
enum { PIPELINE_DEPTH = 64, PIPELINE_BYTES = 32 << 10 };

struct listed {
    struct span generation, id;
    uint32_t first_item;
};

/* An item that has data. */
struct place {
    uint64_t offset;
    uint32_t item, volume;
};

struct ranges {
    struct source source;
    struct peer *peer;
    struct volume *volume;
    struct bytes volumes, places;
};

struct piece {
    const struct place *place;
    unsigned buffer;
    struct extent range; /* In the buffer. */
};

static struct piece piece_at(const struct ranges *ranges, uint64_t size, uint64_t offset)
{
    const struct place *places = LIST_ITEMS(struct place, &ranges->places);
    struct piece piece = {.place =
                              &places[count_up_to(places, LIST_COUNT(struct place, &ranges->places),
                                                  sizeof *places, offset) -
                                      1]};
    const struct item *item = volume_item(ranges->volume, piece.place->item);
    piece.range.offset = offset - piece.place->offset;
    while (piece.range.offset >= item_buffer(item, piece.buffer).size)
        piece.range.offset -= item_buffer(item, piece.buffer++).size;
    piece.range.size = min_u64(size, item_buffer(item, piece.buffer).size - piece.range.offset);
    return piece;
}

static const struct listed *listed_of(const struct ranges *ranges, const struct piece *piece)
{
    return LIST_ITEMS(struct listed, &ranges->volumes) + piece->place->volume;
}

static int request_piece(struct connection *c, uint32_t stream, const struct ranges *ranges,
                         const struct piece *piece, struct error *err)
{
    const struct listed *volume = listed_of(ranges, piece);
    AUTO_BYTES struct bytes key = {0};
    bytes_printf(&key, RANGE_KEY "%.*s/%u/%u/%" PRIu64 "/%" PRIu64 "/",
                 SPAN_FORMAT(volume->generation), piece->place->item - volume->first_item,
                 piece->buffer, piece->range.offset, piece->range.size);
    bytes_put(&key, volume->id);
    TRY(bytes_check(&key, err));
    return request_write(c, stream, &(struct request){.key = bytes_span(&key)}, err);
}

struct reading {
    const struct ranges *ranges;
    uint8_t *out;
    uint64_t size, offset; /* What is still missing, so that a retry does not start again. */
};

/* sendfile(2) sends pages, not copies, so a file that is rewritten can change them on their way.
 * Only an answer to a question asked after they arrived shows that it was not. */
static int confirm(struct connection *c, const struct ranges *ranges, struct piece piece,
                   struct error *err)
{
    uint32_t stream = client_new_streams(c, 1);
    uint8_t nothing;
    piece.range.size = 0;
    TRY(request_piece(c, stream, ranges, &piece, err));
    return client_receive_bytes(c, stream, 0, NULL, &nothing, err);
}

/* Asks for as many pieces of one volume as may be in flight, then takes them in. */
static int read_batch(struct connection *c, struct reading *reading, struct error *err)
{
    const struct ranges *ranges = reading->ranges;
    struct piece pieces[PIPELINE_DEPTH];
    uint32_t stream = client_new_streams(c, PIPELINE_DEPTH);
    uint32_t count = 0;
    for (uint64_t asked = 0; asked < reading->size && count < PIPELINE_DEPTH;
         asked += pieces[count++].range.size) {
        pieces[count] = piece_at(ranges, reading->size - asked, reading->offset + asked);
        if (pieces[count].place->volume != pieces[0].place->volume ||
            count * listed_of(ranges, pieces)->id.size > PIPELINE_BYTES)
            break;
        TRY(request_piece(c, stream + count, ranges, &pieces[count], err));
    }
    uint64_t done = 0;
    for (uint32_t i = 0; i < count; done += pieces[i++].range.size)
        TRY(client_receive_bytes(c, stream + i, pieces[i].range.size, NULL, reading->out + done,
                                 err));
    TRY(confirm(c, ranges, pieces[0], err));
    *reading =
        (struct reading){ranges, reading->out + done, reading->size - done, reading->offset + done};
    interrupt_postpone();
    return 0;
}

static int read_pieces(struct connection *c, void *context, struct error *err)
{
    struct reading *reading = context;
    while (reading->size)
        TRY(read_batch(c, reading, err));
    return 0;
}

static int ranges_read(struct source *source, void *out, size_t size, uint64_t offset,
                       struct error *err)
{
    struct ranges *ranges = (struct ranges *)source;
    return peer_call(ranges->peer, read_pieces, &(struct reading){ranges, out, size, offset}, err);
}

static int ranges_describe(struct source *source, json_t *status, struct error *err)
{
    return retry_describe(&((struct ranges *)source)->peer->retry, status, err);
}

static void ranges_close(struct source *source)
{
    struct ranges *ranges = (struct ranges *)source;
    peer_close(ranges->peer);
    bytes_free(&ranges->volumes);
    bytes_free(&ranges->places);
    free(ranges);
}

static const struct source_ops ranges_ops = {
    .read = ranges_read,
    .describe = ranges_describe,
    .close = ranges_close,
};

static int keep(struct volume *volume, struct span *span, struct error *err)
{
    span->data = arena_copy(&volume->arena, *span);
    return span->data ? 0 : fail_memory(err);
}

static int add_volume(struct ranges *ranges, const struct builder *builder, struct cursor in,
                      struct error *err)
{
    struct listed volume = {.generation = cursor_counted(&in, 2), .first_item = builder->count};
    int64_t modified = (int64_t)cursor_number(&in, 8);
    volume.id = in.rest;
    REQUIRE(!in.overrun && volume.generation.size <= 64 && volume.id.size < PATH_MAX, err,
            "a volume record is malformed");
    ranges->volume->modified =
        modified > ranges->volume->modified ? modified : ranges->volume->modified;
    TRY(keep(ranges->volume, &volume.generation, err));
    TRY(keep(ranges->volume, &volume.id, err));
    LIST_ADD(&ranges->volumes, volume);
    return bytes_check(&ranges->volumes, err);
}

static int add_item(struct ranges *ranges, struct builder *builder, struct cursor in,
                    struct error *err)
{
    size_t volumes = LIST_COUNT(struct listed, &ranges->volumes);
    struct place place = {ranges->source.size, builder->count, (uint32_t)volumes - 1};
    struct span name = cursor_counted(&in, 2);
    REQUIRE(!in.overrun && volumes, err, "an item record is malformed, or has no volume");
    TRY(builder_add(builder, &(struct new_item){in.rest, name, place.offset, 0}, err));
    uint64_t size = descriptor_data_size(&builder->descriptor);
    REQUIRE(range_fits(place.offset, size, MAX_SOURCE_SIZE), err,
            "the items add up to an absurd size");
    ranges->source.size += size;
    if (size)
        LIST_ADD(&ranges->places, place);
    return bytes_check(&ranges->places, err);
}

static int add_record(struct ranges *ranges, struct builder *builder, uint64_t type,
                      struct span content, struct error *err)
{
    switch (type) {
    case RECORD_VOLUME:
        return add_volume(ranges, builder, (struct cursor){content, false}, err);
    case RECORD_ITEM:
        return add_item(ranges, builder, (struct cursor){content, false}, err);
    case RECORD_KV:
        TRY(kv_validate(content, err));
        TRY(keep(ranges->volume, &content, err));
        ranges->volume->kv = content;
        return 0;
    case RECORD_FOLDER:
        return builder_open_folder(builder, content, err);
    case RECORD_FOLDER_END:
        return builder_close_folder(builder, err);
    default:
        return 0; /* From a newer server. */
    }
}

static int add_records(struct ranges *ranges, struct span records, struct read_rules rules,
                       struct error *err)
{
    AUTO(builder_free) struct builder *builder = NULL;
    TRY(builder_new(ranges->volume, rules, &builder, err));
    for (struct cursor in = {records, false}; in.rest.size;) {
        uint64_t type = cursor_number(&in, 1);
        struct span content = cursor_counted(&in, 4);
        REQUIRE(!in.overrun, err, "a record is cut short");
        TRY(add_record(ranges, builder, type, content, err));
    }
    TRY(builder_finish(builder, err));
    REQUIRE(builder->count == ranges->volume->count, err, "a folder has no end");
    return 0;
}

struct listing_request {
    struct span key;
    struct bytes *records;
};

static int fetch_listing(struct connection *c, void *context, struct error *err)
{
    const struct listing_request *listing = context;
    uint32_t stream = client_new_streams(c, 1);
    listing->records->size = 0;
    TRY(request_write(c, stream, &(struct request){.key = listing->key}, err));
    return client_receive_bytes(c, stream, MAX_CATALOG_SIZE, listing->records, NULL, err);
}

int remote_read_volume(struct volume *volume, struct peer **peer,
                       const struct open_options *options, struct error *err)
{
    const struct endpoint *endpoint = &(*peer)->endpoint;
    bool has_path = !endpoint->unix_socket && *endpoint->path;
    AUTO_BYTES struct bytes records = {0};
    char key[PATH_MAX];
    TRY(path_format(key, err, CATALOG_KEY "%s%s", has_path ? "/" : "",
                    has_path ? endpoint->path : ""));
    TRY(peer_call(*peer, fetch_listing, &(struct listing_request){span_of(key), &records}, err));

    struct ranges *ranges;
    NEW(ranges, 1, err);
    source_init(&ranges->source, &ranges_ops, 0);
    ranges->source.concurrency = PEER_CONNECTIONS;
    ranges->peer = TAKE(*peer);
    ranges->volume = volume;
    volume->source = &ranges->source;
    if (add_records(ranges, bytes_span(&records), options->rules, err) != 0)
        return fail_within(err, "the server's catalog");

    /* With the address in it, no server can plant data in the cache of another. */
    bytes_printf(&records, "%s:%s/%s", endpoint->host, endpoint->port, endpoint->path);
    TRY(bytes_check(&records, err));
    TRY(fingerprint(bytes_span(&records), &volume->version, err));
    return volume_add_cache(volume, options, err);
}
