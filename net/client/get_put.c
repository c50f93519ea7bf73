#include <fcntl.h>

#include "codec/base/output.h"
#include "codec/readers/open.h"
#include "codec/values/values.h"
#include "codec/writer/writer.h"
#include "net/client/download.h"

/* Joins shards of plain elements into one row-major tensor. Others stay a partition. */
static int write_joined(struct volume *shards, int fd, struct error *err)
{
    AUTO(values_free) struct values *values = NULL;
    AUTO(volume_close) struct volume *joined = NULL;
    AUTO(builder_free) struct builder *builder = NULL;
    struct regions *data;
    struct logical logical;
    struct descriptor d;
    TRY(values_new(shards, &values, err));
    TRY(values_describe(values, 0, &logical, err));
    item_decode(volume_item(shards, 1), &d);
    if (!logical.type || logical.type->bits < 8 || d.buffer_count > 1 || d.flags & HAS_QUANTIZATION)
        return volume_write(shards, &(struct write_options){.stream = true}, fd, err);

    descriptor_init(&d, logical.type->tag, LAYOUT_ROW_MAJOR, logical.rank, logical.shape);
    descriptor_set_type(&d, logical.type);
    descriptor_add_buffer(&d, logical.count * dtype_width(logical.type));
    TRY(builder_new_volume((struct read_rules){0}, &joined, &builder, err));
    TRY(regions_new(&data, err));
    joined->source = &data->source;
    TRY(builder_add_descriptor(builder, &d, (struct new_item){0}, err));
    TRY(values_add_regions(values, 0, logical.type, data, err));
    return volume_write(joined, &(struct write_options){.stream = true}, fd, err);
}

int peer_get(struct peer *peer, struct request request, const char *path, struct error *err)
{
    AUTO_OUTPUT struct output output = OUTPUT_NONE;
    AUTO(close) int scratch = -1;
    AUTO(volume_close) struct volume *item = NULL;
    AUTO_BYTES struct bytes key = {0};
    peer_key(peer, request.key, &key);
    TRY(bytes_check(&key, err));
    request.key = bytes_span(&key);
    TRY(output_open(&output, path, 0666, err));
    if (output.in_place || request.flags & PARALLEL_OK)
        TRY(open_scratch(NULL, &scratch, err));

    struct download download = {.request = request, .fd = scratch >= 0 ? scratch : output.fd};
    int result = peer_download(peer, &download, err);
    bytes_free(&download.descriptors);
    TRY(result);
    TRY(volume_open_fd(fcntl(download.fd, F_DUPFD_CLOEXEC, 0), span_of(""),
                       &(struct open_options){0}, &item, err));
    if (download.sharded)
        TRY(write_joined(item, output.fd, err));
    else if (scratch >= 0)
        TRY(volume_write(item, &(struct write_options){.stream = true}, output.fd, err));
    return output_commit(&output, false, err);
}

#define ACK_PATIENCE_MS 600000 /* The server checks and syncs an item before it answers. */

struct upload {
    struct span key;
    const struct volume *volume;
    uint32_t index;
};

/* A composite goes as one PUT for each of its tensors, on one stream and under one key. */
static int send_item(struct connection *c, void *context, struct error *err)
{
    const struct upload *upload = context;
    uint32_t stream = client_new_streams(c, 1);
    c->silence_ms = max_u64(c->silence_ms, ACK_PATIENCE_MS);
    for (uint32_t index = upload->index; index < volume_item(upload->volume, upload->index)->end;
         index++) {
        const struct item *item = volume_item(upload->volume, index);
        struct descriptor d;
        struct header header;
        item_decode(item, &d);
        for (unsigned i = 0; i < d.buffer_count; i++)
            d.buffers[i].sync_mode = 0;
        TRY(announcement_write(c, TENSOR_PUT, stream, &d, (struct announcement){.key = upload->key},
                               err));
        TRY(data_write_item(c, stream, upload->volume, item, err));
        TRY(client_next(c, stream, 1, &header, err));
        PROTOCOL_RULE(header.type == TENSOR_PUT_ACK && !header.size, err,
                      "expected a TENSOR_PUT_ACK, but got message type %u", header.type);
    }
    return 0;
}

int peer_put(struct peer *peer, struct span name, const struct volume *volume, uint32_t index,
             struct error *err)
{
    AUTO_BYTES struct bytes key = {0};
    peer_key(peer, name, &key);
    TRY(bytes_check(&key, err));
    struct upload upload = {bytes_span(&key), volume, index};

    return peer_call(peer, send_item, &upload, err);
}
