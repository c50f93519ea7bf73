#include "net/wire/transfer.h"

#define LARGEST_FRAME MIB

enum { OFFSET_SIZE = 8 };

static size_t frame_size(const struct connection *c, uint64_t wanted)
{
    return min_u64(wanted, min_u64(LARGEST_FRAME, c->peer_limit - OFFSET_SIZE));
}

static int begin_frame(struct outflow *flow, size_t size, struct error *err)
{
    uint64_t offset = flow->sent;
    flow->sent += size;
    TRY(message_write_header(
        flow->c, (struct header){TENSOR_DATA, flow->stream, (uint32_t)size + OFFSET_SIZE}, err));
    return connection_write(flow->c, span_at(&offset, OFFSET_SIZE), err);
}

static int write_frames(struct outflow *flow, struct span data, struct error *err)
{
    for (size_t done = 0, size; done < data.size; done += size) {
        size = frame_size(flow->c, data.size - done);
        TRY(begin_frame(flow, size, err));
        TRY(connection_write(flow->c, span_at(data.data + done, size), err));
    }
    return 0;
}

/* Sends the start of the range, and cuts it to that. Once a frame has begun there is no way to
 * report an error, so all but a file's own bytes are read before. */
static int write_frame(struct outflow *flow, struct slice *range, struct bytes *copy,
                       struct error *err)
{
    AUTO_LOAN struct loan loan = {0};
    range->size = frame_size(flow->c, range->size);
    TRY(source_check(range->source, err));
    TRY(source_lend(range->source, range->size, range->offset, &loan, err));
    range->size = loan.size ? loan.size : range->size;
    copy->size = 0;
    if (!loan.size)
        TRY(source_append(range->source, range->size, range->offset, copy, err));
    TRY(begin_frame(flow, range->size, err));
    if (loan.size && !loan.data)
        return connection_write_range(flow->c, range->source, range->size, range->offset, err);
    return connection_write(flow->c, span_at(loan.data ? loan.data : copy->data, range->size), err);
}

static int hand_over(struct outflow *flow, struct error *err)
{
    struct extent piece = {flow->sent, flow->staged};
    flow->staged = 0;
    TRY(rdma_hand_over(flow->c, flow->stream, piece, &flow->by_rdma, err));
    if (!flow->by_rdma)
        return write_frames(flow, span_at(rdma_window(flow->c), piece.size), err);
    flow->sent += piece.size;
    return 0;
}

/* After so many more bytes have been put in the window. */
static int stage(struct outflow *flow, size_t size, struct error *err)
{
    flow->staged += size;
    return flow->staged == WINDOW_SIZE ? hand_over(flow, err) : 0;
}

int outflow_begin(struct connection *c, uint32_t stream, uint64_t size, struct outflow *out,
                  struct error *err)
{
    *out = (struct outflow){.c = c, .stream = stream};
    return rdma_offer(c, stream, size, &out->by_rdma, err);
}

int outflow_write(struct outflow *flow, struct span piece, struct error *err)
{
    while (flow->by_rdma && piece.size) {
        size_t size = min_u64(piece.size, WINDOW_SIZE - flow->staged);
        memcpy(rdma_window(flow->c) + flow->staged, piece.data, size);
        piece = span_at(piece.data + size, piece.size - size);
        TRY(stage(flow, size, err));
    }
    return write_frames(flow, piece, err);
}

int outflow_write_slice(struct outflow *flow, struct slice range, struct error *err)
{
    AUTO_BYTES struct bytes copy = {0};
    for (struct slice part; range.size; range.offset += part.size, range.size -= part.size) {
        part = range;
        if (!flow->by_rdma) {
            TRY(write_frame(flow, &part, &copy, err));
            continue;
        }
        part.size = min_u64(part.size, WINDOW_SIZE - flow->staged);
        TRY(source_read(part.source, rdma_window(flow->c) + flow->staged, part.size, part.offset,
                        err));
        TRY(stage(flow, part.size, err));
    }
    return 0;
}

int outflow_end(struct outflow *flow, struct error *err)
{
    if (flow->staged)
        TRY(hand_over(flow, err));
    return message_write_header(flow->c, (struct header){TENSOR_DATA_END, flow->stream, 0}, err);
}

int data_write(struct connection *c, uint32_t stream, const struct slice *ranges, size_t count,
               struct error *err)
{
    struct outflow flow;
    uint64_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += ranges[i].size;
    TRY(outflow_begin(c, stream, size, &flow, err));
    for (size_t i = 0; i < count; i++)
        TRY(outflow_write_slice(&flow, ranges[i], err));
    return outflow_end(&flow, err);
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

bool is_about_data(const struct header *header)
{
    return header->type == TENSOR_DATA || header->type == TENSOR_DATA_END ||
           header->type == RDMA_REGISTER || header->type == RDMA_PIECE;
}

int inflow_accept(struct connection *c, const struct header *header, struct inflow *inflow,
                  struct extent *frame, struct error *err)
{
    struct extent missing = {inflow->received, inflow->size - inflow->received};
    *frame = (struct extent){missing.offset, 0};
    c->rdma.awaits_end = inflow->was_offered && header->type != TENSOR_DATA_END;
    if (header->type == RDMA_REGISTER && !inflow->was_offered && !inflow->received) {
        inflow->was_offered = true;
        return rdma_take_offer(c, header, inflow->size, &inflow->offer, err);
    }
    if (header->type == RDMA_PIECE) {
        TRY(rdma_take_piece(c, header, &inflow->offer, missing, &frame->size, err));
        inflow->received += frame->size;
        return 0;
    }
    frame->size = header->size;
    if (header->type == TENSOR_DATA && header->size >= OFFSET_SIZE) {
        TRY(connection_read(c, &frame->offset, OFFSET_SIZE, err));
        frame->size -= OFFSET_SIZE;
        if (frame->offset == missing.offset && frame->size <= missing.size) {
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
