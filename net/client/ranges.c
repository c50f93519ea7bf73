#include "net/client/ranges.h"

#include "codec/base/sort.h"
#include "net/wire/conventions.h"

/* Requests in flight on one connection. They must fit the socket's buffer, or both ends could be
 * stuck sending. */
enum { PIPELINE_DEPTH = 64, PIPELINE_BYTES = 32 << 10 };

/* A server that has answered within this is asked for long ranges as plain ones, which it need not
 * copy: confirming them takes less time than that would. */
enum { NEARBY_US = 300 };

struct address {
    struct span generation, id;
};

/* One that is not empty. */
struct buffer {
    uint64_t start; /* In the source. It ends where the next one starts. */
    uint32_t address, item;
    uint8_t number;
};

struct ranges {
    struct source source;
    struct peer *peer;
    struct bytes addresses, buffers;
    struct arena arena;
    bool offers_checked;
    atomic_bool is_nearby;
};

struct piece {
    const struct buffer *buffer;
    struct extent range; /* In the buffer. */
};

static struct piece piece_at(const struct ranges *ranges, uint64_t size, uint64_t offset)
{
    const struct buffer *all = LIST_ITEMS(struct buffer, &ranges->buffers);
    size_t count = LIST_COUNT(struct buffer, &ranges->buffers);
    size_t next = count_up_to(all, count, sizeof *all, offset);
    uint64_t end = next < count ? all[next].start : ranges->source.size;
    return (struct piece){&all[next - 1],
                          {offset - all[next - 1].start, min_u64(size, end - offset)}};
}

static const struct address *address_for(const struct ranges *ranges, const struct piece *piece)
{
    return LIST_ITEMS(struct address, &ranges->addresses) + piece->buffer->address;
}

/* A retry goes on from where the landing is filled. */
struct reading {
    struct ranges *ranges;
    struct landing *landing;
    uint64_t offset;
    size_t received;
    bool checked;
    uint64_t asked_at;
};

static int request_piece(struct connection *c, uint32_t stream, const struct reading *reading,
                         const struct piece *piece, struct error *err)
{
    const struct address *address = address_for(reading->ranges, piece);
    AUTO_BYTES struct bytes key = {0};
    bytes_printf(&key, "%s%.*s/%u/%u/%" PRIu64 "/%" PRIu64 "/",
                 reading->checked ? CHECKED_KEY : RANGE_KEY, SPAN_FORMAT(address->generation),
                 piece->buffer->item, piece->buffer->number, piece->range.offset,
                 piece->range.size);
    bytes_put(&key, address->id);
    TRY(bytes_check(&key, err));
    return request_write(c, stream, &(struct request){.key = bytes_span(&key)}, err);
}

static void pass_on(struct connection *c, struct landing *landing, size_t filled)
{
    c->attempt->made_headway |= filled > landing->filled;
    landing_advance(landing, filled);
}

static int take_frame(struct connection *c, void *context, struct extent frame, struct error *err)
{
    struct reading *reading = context;
    if (clock_us() < reading->asked_at + NEARBY_US)
        reading->ranges->is_nearby = true;
    for (size_t end = reading->received + frame.size; reading->received < end;) {
        struct room room = landing_room(reading->landing, reading->received);
        room.size = min_u64(room.size, end - reading->received);
        TRY(connection_read(c, room.data, room.size, err));
        reading->received += room.size;
    }
    bool is_final = reading->checked && !c->rdma.awaits_end;
    pass_on(c, reading->landing, is_final ? reading->received : reading->landing->filled);
    rdma_note_frame(c, frame);
    return 0;
}

/* For a plain range a server may use sendfile(2). That sends pages, not copies, so a file that
 * is rewritten can change them on their way. Only an answer to a question asked after they arrived
 * shows that it was not. */
static int confirm(struct connection *c, struct reading *reading, struct piece piece,
                   struct error *err)
{
    uint32_t stream = client_new_streams(c, 1);
    piece.range.size = 0;
    TRY(request_piece(c, stream, reading, &piece, err));
    TRY(client_receive_bytes(c, stream, 0, 0, take_frame, reading, err));
    pass_on(c, reading->landing, reading->received);
    return 0;
}

/* Asks for as many pieces of one volume as may be in flight, then takes them in. */
static int read_batch(struct connection *c, struct reading *reading, struct error *err)
{
    const struct ranges *ranges = reading->ranges;
    struct piece pieces[PIPELINE_DEPTH];
    uint32_t stream = client_new_streams(c, PIPELINE_DEPTH);
    uint32_t count = 0;
    size_t asked = reading->received;
    reading->asked_at = clock_us();
    do {
        pieces[count] = piece_at(ranges, reading->landing->size - asked, reading->offset + asked);
        if (pieces[count].buffer->address != pieces[0].buffer->address ||
            count * address_for(ranges, pieces)->id.size > PIPELINE_BYTES)
            break;
        TRY(request_piece(c, stream + count, reading, &pieces[count], err));
        asked += pieces[count++].range.size;
    } while (asked < reading->landing->size && count < PIPELINE_DEPTH);
    for (uint32_t i = 0; i < count; i++)
        TRY(client_receive_bytes(c, stream + i, pieces[i].range.size, pieces[i].range.size,
                                 take_frame, reading, err));
    return reading->checked ? 0 : confirm(c, reading, pieces[0], err);
}

static int read_pieces(struct connection *c, void *context, struct error *err)
{
    struct reading *reading = context;
    reading->received = reading->landing->filled;
    while (reading->received < reading->landing->size)
        TRY(read_batch(c, reading, err));
    return 0;
}

static int ranges_fetch(struct source *source, struct landing *landing, uint64_t offset,
                        struct error *err)
{
    struct ranges *ranges = (struct ranges *)source;
    bool is_bulk = landing->size > landing->part_size;
    struct reading reading = {ranges, landing, offset,
                              .checked = ranges->offers_checked && !(is_bulk && ranges->is_nearby)};
    return peer_call(ranges->peer, read_pieces, &reading, err);
}

static int ranges_describe(struct source *source, json_t *status, struct error *err)
{
    return peer_describe(((struct ranges *)source)->peer, status, err);
}

static void ranges_close(struct source *source)
{
    struct ranges *ranges = (struct ranges *)source;
    peer_close(ranges->peer);
    bytes_free(&ranges->addresses);
    bytes_free(&ranges->buffers);
    arena_free(&ranges->arena);
    free(ranges);
}

static const struct source_ops ranges_ops = {
    .fetch = ranges_fetch,
    .describe = ranges_describe,
    .close = ranges_close,
};

int ranges_new(struct peer *peer, struct source **out, struct error *err)
{
    struct ranges *ranges;
    NEW(ranges, 1, err);
    source_init(&ranges->source, &ranges_ops, 0);
    ranges->source.concurrency = PEER_CONNECTIONS - 8; /* The rest are for readers in need. */
    ranges->peer = peer_share(peer);
    *out = &ranges->source;
    return 0;
}

void ranges_use_checked(struct source *source)
{
    ((struct ranges *)source)->offers_checked = true;
}

int ranges_add_volume(struct source *source, struct span generation, struct span id,
                      struct error *err)
{
    struct ranges *ranges = (struct ranges *)source;
    struct address address = {{arena_copy(&ranges->arena, generation), generation.size},
                              {arena_copy(&ranges->arena, id), id.size}};
    if (!address.generation.data || !address.id.data)
        return fail_memory(err);
    LIST_ADD(&ranges->addresses, address);
    return bytes_check(&ranges->addresses, err);
}

int ranges_add_buffer(struct source *source, uint32_t item, unsigned buffer, uint64_t size,
                      struct error *err)
{
    struct ranges *ranges = (struct ranges *)source;
    struct buffer new = {source->size, (uint32_t)LIST_COUNT(struct address, &ranges->addresses) - 1,
                         item, (uint8_t)buffer};
    REQUIRE(range_fits(new.start, size, MAX_SOURCE_SIZE), err,
            "the items add up to an absurd size");
    source->size += size;
    if (size)
        LIST_ADD(&ranges->buffers, new);
    return bytes_check(&ranges->buffers, err);
}
