#include "net/client/download.h"

#include "codec/base/io.h"

enum { MAX_SHARDS = 256 };
#define WORTH_BREAKING_OFF (256 * KIB)
#define MAX_DESCRIPTORS_SIZE GIB

/* One for each stream of the answer. */
struct lane {
    bool open, used;
    struct inflow inflow;
    uint64_t data_offset;
};

struct reception {
    struct download *download;
    struct consumer output;
    struct file_position position; /* Unused by a filling, whose pieces come in order. */
    uint64_t awaited, unfinished;  /* Tensors that are still to be announced, and to be ended. */
    uint32_t shards;
    uint8_t shard_layout;
    struct lane lanes[MAX_SHARDS];
    struct descriptor d;
};

static int append_descriptor(struct reception *r, struct span descriptor, struct error *err)
{
    struct download *download = r->download;
    PROTOCOL_RULE(download->descriptors.size < MAX_DESCRIPTORS_SIZE, err,
                  "the item's descriptors are over the limit of 1 GiB");
    bytes_put(&download->descriptors, descriptor);
    TRY(bytes_check(&download->descriptors, err));
    r->position.offset = download->size;
    TRY(r->output.take(r->output.context, descriptor, err));
    download->size += descriptor.size;
    return 0;
}

/* Whether the shards cover their parent is checked with the partition that this head starts. */
static int begin_shards(struct reception *r, uint32_t shards, struct error *err)
{
    AUTO_BYTES struct bytes encoded = {0};
    struct descriptor head;
    PROTOCOL_RULE(r->download->request.flags & PARALLEL_OK && shards <= MAX_SHARDS &&
                      !r->download->size,
                  err, "the server sent %u shards, which we did not agree to", shards);
    descriptor_init(&head, r->d.flags & HAS_QUANTIZATION ? DTYPE_FLOAT32 : r->d.type,
                    LAYOUT_COMPOSITE, r->d.rank, r->d.parent_shape);
    head.composite.rule = RULE_PARTITION;
    head.composite.member_count = shards;
    r->download->sharded = true;
    r->awaited = r->shards = shards;
    r->shard_layout = r->d.layout;
    TRY(descriptor_encode(&head, &encoded, err));
    return append_descriptor(r, bytes_span(&encoded), err);
}

static int take_announcement(struct reception *r, uint32_t lane_number, struct span payload,
                             struct error *err)
{
    struct download *download = r->download;
    struct lane *lane = &r->lanes[lane_number];
    struct announcement announcement;
    TRY(announcement_parse(TENSOR_DESCRIPTOR, payload, &announcement, &r->d, err));
    PROTOCOL_RULE(!lane->open && r->awaited, err, "a TENSOR_DESCRIPTOR came out of turn");
    bool sound_shard = r->d.flags & HAS_SHARD && r->d.layout != LAYOUT_COMPOSITE && !lane->used;
    if (announcement.shards > 1 && sound_shard && !download->sharded)
        TRY(begin_shards(r, announcement.shards, err));
    if (announcement.shards != r->shards || announcement.shard != lane_number ||
        (download->sharded && (!sound_shard || r->d.layout != r->shard_layout)))
        return fail(err, EDOM, "the server's shards do not belong together");

    TRY(append_descriptor(r, announcement.descriptor, err));
    *lane = (struct lane){true, true, {.size = announcement.size}, download->size};
    download->size += announcement.size;
    r->awaited += (uint64_t)r->d.composite.member_count - 1;
    r->unfinished++;
    PROTOCOL_RULE(download->size < MAX_SOURCE_SIZE, err, "the item's size is absurd");
    return 0;
}

static int take_message(struct connection *c, struct reception *r, uint32_t lane_number,
                        const struct header *header, struct error *err)
{
    struct lane *lane = &r->lanes[lane_number];
    struct extent frame;
    if (header->type == TENSOR_DESCRIPTOR) {
        AUTO_BYTES struct bytes payload = {0};
        TRY(message_read_payload(c, header, &payload, err));
        return take_announcement(r, lane_number, bytes_span(&payload), err);
    }
    PROTOCOL_RULE(lane->open, err, "expected a TENSOR_DESCRIPTOR, but got message type %u",
                  header->type);
    TRY(inflow_accept(c, header, &lane->inflow, &frame, err));
    rdma_note_frame(c, frame);
    lane->open = header->type != TENSOR_DATA_END;
    r->unfinished -= !lane->open;
    r->position.offset = lane->data_offset + frame.offset;
    return connection_pour(c, frame.size, &r->output, err);
}

static int receive_item(struct connection *c, void *context, struct error *err)
{
    struct download *download = context;
    AUTO(free) struct reception *r = NULL;
    NEW(r, 1, err);
    r->download = download;
    r->awaited = r->shards = 1;
    download->size = download->descriptors.size = 0;
    download->sharded = download->complete = false;
    r->position.fd = download->fd;
    r->output =
        download->filling ? filling_start(download->filling) : consumer_into_file(&r->position);
    if (!download->filling && ftruncate(download->fd, 0) != 0)
        return fail_errno(err, "cannot write");
    if (download->filling) /* Its readers would not wait for the end. */
        rdma_give_up(c, &(struct error){ECOMM, "the server has no listing"});

    uint32_t lanes = download->request.flags & PARALLEL_OK ? MAX_SHARDS : 1;
    uint32_t stream = client_new_streams(c, lanes);
    TRY(request_write(c, stream, &download->request, err));
    for (bool first = true; r->awaited || r->unfinished; first = false) {
        struct header header;
        TRY(client_next(c, stream, lanes, &header, err));
        PROTOCOL_RULE(header.type != SERVER_HELLO, err, "the server greeted twice");
        TRY(take_message(c, r, header.stream - stream, &header, err));
        if (first && download->descriptors_suffice && download->size > WORTH_BREAKING_OFF &&
            !r->awaited) {
            c->torn = true; /* The protocol has no way to cancel but to hang up. */
            return 0;
        }
    }
    download->complete = true;
    return 0;
}

int peer_download(struct peer *peer, struct download *download, struct error *err)
{
    return peer_call(peer, receive_item, download, err);
}
