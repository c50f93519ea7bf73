#include <fcntl.h>

#include "codec/base/output.h"
#include "codec/integrity/checked.h"
#include "codec/readers/open.h"
#include "codec/values/values.h"
#include "codec/values/verify.h"
#include "codec/writer/writer.h"
#include "net/client/download.h"
#include "net/client/store.h"
#include "net/wire/conventions.h"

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

struct container_request {
    struct span key;
    int fd;
};

static int write_frame(struct connection *c, void *context, struct extent frame, struct error *err)
{
    struct file_position position = {((struct container_request *)context)->fd, frame.offset};
    struct consumer file = consumer_into_file(&position);
    rdma_note_frame(c, frame);
    return connection_pour(c, frame.size, &file, err);
}

static int receive_container(struct connection *c, void *context, struct error *err)
{
    const struct container_request *request = context;
    uint32_t stream = client_new_streams(c, 1);
    if (ftruncate(request->fd, 0) != 0)
        return fail_errno(err, "cannot write");
    TRY(client_tell(c, stream, CONTAINER_KEY, request->key, err));
    return client_receive_bytes(c, stream, 0, MAX_SOURCE_SIZE, write_frame, context, err);
}

/* A key that is no item may be a stored folder. If not, the first answer says it best. */
static int fetch(struct peer *peer, struct download *download, struct error *err)
{
    struct container_request folder = {download->request.key, download->fd};
    struct error later;
    int result = peer_download(peer, download, err);
    bytes_free(&download->descriptors);
    if (result == 0 || err->code != ENOENT || download->request.layout_count)
        return result;
    if (peer_call(peer, receive_container, &folder, &later) == 0)
        return 0;
    if (later.code != ENOENT)
        *err = later;
    return -1;
}

static int write_piece(void *output, struct span piece, struct error *err)
{
    return write_all(((struct output *)output)->fd, piece, err);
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
    TRY(fetch(peer, &download, err));
    TRY(volume_open_fd(fcntl(download.fd, F_DUPFD_CLOEXEC, 0), span_of(""),
                       &(struct open_options){0}, &item, err));
    if (source_is_checked(item->source))
        TRY(volume_verify(item, &(struct verification){.read_everything = true}, err));
    if (download.sharded)
        TRY(write_joined(item, output.fd, err));
    else if (scratch >= 0)
        TRY(source_pour(item->source, item->source->size, 0,
                        &(struct consumer){.take = write_piece, .context = &output}, err));
    volume_close(TAKE(item));
    return output_commit(&output, false, err);
}
