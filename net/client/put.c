#include "codec/writer/writer.h"
#include "net/client/store.h"
#include "net/wire/conventions.h"

#define ACK_PATIENCE_MS 600000 /* The server checks and syncs an item before it answers. */

struct upload {
    struct span key;
    const struct volume *volume;
    uint32_t index;
};

static int await_acknowledgement(struct connection *c, uint32_t stream, struct error *err)
{
    struct header header;
    TRY(client_next(c, stream, 1, &header, err));
    PROTOCOL_RULE(header.type == TENSOR_PUT_ACK && !header.size, err,
                  "expected a TENSOR_PUT_ACK, but got message type %u", header.type);
    return 0;
}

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
        item_decode(item, &d);
        for (unsigned i = 0; i < d.buffer_count; i++)
            d.buffers[i].sync_mode = 0;
        TRY(announcement_write(c, TENSOR_PUT, stream, &d, (struct announcement){.key = upload->key},
                               err));
        TRY(data_write_item(c, stream, upload->volume, item, err));
        TRY(await_acknowledgement(c, stream, err));
    }
    return 0;
}

static int audit_item(const struct volume *volume, uint32_t first, struct error *err)
{
    for (uint32_t index = first; index < volume_item(volume, first)->end; index++)
        for (unsigned i = 0; i < volume_item(volume, index)->buffer_count; i++) {
            struct slice data = volume_buffer(volume, volume_item(volume, index), i);
            TRY(source_audit(data.source, (struct extent){data.offset, data.size}, &(bool){0},
                             err));
        }
    return 0;
}

int peer_put_item(struct peer *peer, struct span name, const struct volume *volume, uint32_t index,
                  struct error *err)
{
    AUTO_BYTES struct bytes key = {0};
    peer_key(peer, name, &key);
    TRY(bytes_check(&key, err));
    TRY(audit_item(volume, index, err));
    return peer_call(peer, send_item, &(struct upload){bytes_span(&key), volume, index}, err);
}

/* A server that knows only the specification would take a reserved key for any other. */
static int check_store(struct connection *c, const char *otherwise, struct error *err)
{
    uint32_t stream = client_new_streams(c, 1);
    TRY(client_tell(c, stream, STORE_KEY, span_of(""), err));
    if (client_receive_nothing(c, stream, err) == 0)
        return 0;
    return err->code == ENOENT ? fail(err, EOPNOTSUPP, "%s", otherwise) : -1;
}

/* A container as the data of one tensor. */
struct container_sink {
    struct sink sink;
    struct span key;
    struct volume *volume;
    uint64_t size;
    struct outflow flow;
};

static int send_piece(struct sink *sink, struct span data, struct error *err)
{
    return outflow_write(&((struct container_sink *)sink)->flow, data, err);
}

static int send_end(struct sink *sink, struct error *err)
{
    return outflow_end(&((struct container_sink *)sink)->flow, err);
}

/* Answers come in order, so the second check hears of a refusal before any data is sent. */
static int send_container(struct connection *c, void *context, struct error *err)
{
    static const char only_items[] =
        "this server cannot store a folder; it takes one tensor, or a stream's one item, which "
        "'hurray pack --stream' makes of a composite by dropping its names";
    struct container_sink *container = context;
    TRY(check_store(c, only_items, err));
    uint32_t stream = client_new_streams(c, 1);
    c->silence_ms = max_u64(c->silence_ms, ACK_PATIENCE_MS);
    TRY(announce_bytes(c, TENSOR_PUT, stream, container->key, container->size, err));
    TRY(check_store(c, only_items, err));
    TRY(outflow_begin(c, stream, container->size, &container->flow, err));
    TRY(volume_write_to(container->volume, &(struct write_options){.verb = "sending"},
                        &container->sink, err));
    return await_acknowledgement(c, stream, err);
}

int peer_put_container(struct peer *peer, struct span name, struct volume *volume,
                       struct error *err)
{
    AUTO_BYTES struct bytes key = {0};
    bytes_put(&key, span_of(CONTAINER_KEY));
    peer_key(peer, name, &key);
    TRY(bytes_check(&key, err));
    struct container_sink container = {
        {.write = send_piece, .finish = send_end}, bytes_span(&key), .volume = volume};
    TRY(volume_audit(volume, err)); /* Now, or the server would be kept waiting for it. */
    TRY(volume_measure(volume, &container.size, err));
    return peer_call(peer, send_container, &container, err);
}

static int send_removal(struct connection *c, void *key, struct error *err)
{
    TRY(check_store(c, "this server cannot remove what it stores", err));
    uint32_t stream = client_new_streams(c, 1);
    c->silence_ms = max_u64(c->silence_ms, ACK_PATIENCE_MS);
    TRY(client_tell(c, stream, REMOVE_KEY, bytes_span(key), err));
    return client_receive_nothing(c, stream, err);
}

int peer_remove(struct peer *peer, struct span name, struct error *err)
{
    AUTO_BYTES struct bytes key = {0};
    peer_key(peer, name, &key);
    TRY(bytes_check(&key, err));
    return peer_call(peer, send_removal, &key, err);
}
