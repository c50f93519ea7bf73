#include "net/wire/transfer.h"

#define LARGEST_FRAME MIB

enum { OFFSET_SIZE = 8 };

int announcement_write(struct connection *c, uint32_t type, uint32_t stream,
                       const struct descriptor *d, struct announcement announcement,
                       struct error *err)
{
    AUTO_BYTES struct bytes descriptor = {0};
    AUTO_BYTES struct bytes payload = {0};
    TRY(descriptor_encode(d, &descriptor, err));
    if (type == TENSOR_PUT)
        bytes_counted(&payload, announcement.key, 4);
    bytes_counted(&payload, bytes_span(&descriptor), type == TENSOR_PUT ? 4 : 0);
    bytes_number(&payload, descriptor_data_size(d), 8);
    if (type == TENSOR_DESCRIPTOR) {
        bytes_number(&payload, announcement.shard, 4);
        bytes_number(&payload, max_u64(announcement.shards, 1), 4);
    }
    return message_write(c, type, stream, &payload, err);
}

static int parse_fields(uint32_t type, struct span payload, struct announcement *out,
                        struct descriptor *d, struct error *err)
{
    struct cursor in = {payload, false};
    size_t size;
    *out = (struct announcement){.shards = 1};
    if (type == TENSOR_PUT) {
        out->key = cursor_counted(&in, 4);
        size = cursor_number(&in, 4);
    } else {
        TRY(descriptor_measure(payload, &size, err));
    }
    out->descriptor = cursor_take(&in, size);
    out->size = cursor_number(&in, 8);
    if (type == TENSOR_DESCRIPTOR) {
        out->shard = (uint32_t)cursor_number(&in, 4);
        out->shards = (uint32_t)cursor_number(&in, 4);
    }
    REQUIRE(!in.overrun && !in.rest.size, err, "its fields do not fill its payload");
    REQUIRE(out->shard < out->shards, err, "shard_index is not below total_shards");
    TRY(descriptor_decode(out->descriptor, d, err));
    REQUIRE(out->size == descriptor_data_size(d) && out->size < MAX_SOURCE_SIZE, err,
            "total_data_bytes is not the size of its buffers, or is absurd");
    for (unsigned i = 0; i < d->buffer_count; i++)
        REQUIRE(!d->buffers[i].sync_mode, err,
                "a buffer from another machine must be producer_synced");
    return 0;
}

int announcement_parse(uint32_t type, struct span payload, struct announcement *out,
                       struct descriptor *d, struct error *err)
{
    if (parse_fields(type, payload, out, d, err) == 0)
        return 0;
    err->code = EPROTO;
    return fail_within(err, type == TENSOR_PUT ? "bad TENSOR_PUT" : "bad TENSOR_DESCRIPTOR");
}

static size_t frame_size(const struct connection *c, uint64_t wanted)
{
    return min_u64(wanted, min_u64(LARGEST_FRAME, c->peer_limit - OFFSET_SIZE));
}

static int begin_frame(struct connection *c, uint32_t stream, struct extent frame,
                       struct error *err)
{
    TRY(message_write_header(
        c, (struct header){TENSOR_DATA, stream, (uint32_t)frame.size + OFFSET_SIZE}, err));
    return connection_write(c, span_at(&frame.offset, OFFSET_SIZE), err);
}

int data_write_piece(struct connection *c, uint32_t stream, struct span piece, uint64_t offset,
                     struct error *err)
{
    for (size_t done = 0, size; done < piece.size; done += size) {
        size = frame_size(c, piece.size - done);
        TRY(begin_frame(c, stream, (struct extent){offset + done, size}, err));
        TRY(connection_write(c, span_at(piece.data + done, size), err));
    }
    return 0;
}

int announce_bytes(struct connection *c, uint32_t type, uint32_t stream, struct span key,
                   uint64_t size, struct error *err)
{
    struct descriptor d;
    descriptor_init(&d, DTYPE_UINT8, LAYOUT_ROW_MAJOR, 1, &size);
    descriptor_add_buffer(&d, size);
    return announcement_write(c, type, stream, &d, (struct announcement){.key = key}, err);
}

/* Sends the start of the range, and cuts the frame to that. Once a frame has begun there is no way
 * to report an error, so all but a file's own bytes are read before. */
static int write_frame(struct connection *c, uint32_t stream, struct source *source,
                       uint64_t offset, struct extent *frame, struct bytes *copy, struct error *err)
{
    AUTO_LOAN struct loan loan = {0};
    TRY(source_check(source, err));
    TRY(source_lend(source, frame->size, offset, &loan, err));
    frame->size = loan.size ? loan.size : frame->size;
    copy->size = 0;
    if (!loan.size)
        TRY(source_append(source, frame->size, offset, copy, err));
    TRY(begin_frame(c, stream, *frame, err));
    if (loan.size && !loan.data)
        return connection_write_range(c, source, frame->size, offset, err);
    return connection_write(c, span_at(loan.data ? loan.data : copy->data, frame->size), err);
}

int data_write(struct connection *c, uint32_t stream, const struct slice *ranges, size_t count,
               struct error *err)
{
    AUTO_BYTES struct bytes copy = {0};
    struct extent frame = {0};
    for (const struct slice *range = ranges; range < ranges + count; range++)
        for (uint64_t done = 0; done < range->size;
             done += frame.size, frame.offset += frame.size) {
            frame.size = frame_size(c, range->size - done);
            TRY(write_frame(c, stream, range->source, range->offset + done, &frame, &copy, err));
        }
    return message_write_header(c, (struct header){TENSOR_DATA_END, stream, 0}, err);
}

int data_write_item(struct connection *c, uint32_t stream, const struct volume *volume,
                    const struct item *item, struct error *err)
{
    struct slice buffers[MAX_BUFFERS];
    for (unsigned i = 0; i < item->buffer_count; i++)
        buffers[i] = volume_buffer(volume, item, i);
    return data_write(c, stream, buffers, item->buffer_count, err);
}

bool is_empty_frame(const struct header *header)
{
    return header->type == TENSOR_DATA && header->size == OFFSET_SIZE;
}

int inflow_accept(struct connection *c, const struct header *header, struct inflow *inflow,
                  struct extent *frame, struct error *err)
{
    *frame = (struct extent){0, header->size};
    if (header->type == TENSOR_DATA && header->size >= OFFSET_SIZE) {
        TRY(connection_read(c, &frame->offset, OFFSET_SIZE, err));
        frame->size -= OFFSET_SIZE;
        if (frame->offset == inflow->received && frame->size <= inflow->size - inflow->received) {
            inflow->received += frame->size;
            return 0;
        }
    }
    TRY(connection_read(c, NULL, frame->size, err));
    PROTOCOL_RULE(header->type == TENSOR_DATA_END, err,
                  "expected the data from byte %" PRIu64 " of %" PRIu64 ", but got something else",
                  inflow->received, inflow->size);
    PROTOCOL_RULE(!header->size && inflow->received == inflow->size, err,
                  "the data ended after %" PRIu64 " of %" PRIu64 " bytes", inflow->received,
                  inflow->size);
    return 0;
}
