#include "net/wire/announcement.h"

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

int announce_bytes(struct connection *c, uint32_t type, uint32_t stream, struct span key,
                   uint64_t size, struct error *err)
{
    struct descriptor d;
    descriptor_init(&d, DTYPE_UINT8, LAYOUT_ROW_MAJOR, 1, &size);
    descriptor_add_buffer(&d, size);
    return announcement_write(c, type, stream, &d, (struct announcement){.key = key}, err);
}
