#include "net/server/answer.h"

#include "net/server/keys.h"

enum { SHARDS = 4 };
#define SMALLEST_SHARDED MIB

/* Wherever the buffers once were, they come from a file now, and arrive in host memory. */
static int announce(struct connection *c, uint32_t stream, struct descriptor *d,
                    const struct request *request, struct announcement announcement,
                    struct error *err)
{
    for (unsigned i = 0; i < d->buffer_count; i++)
        d->buffers[i] = (struct handle){
            .size = d->buffers[i].size,
            .alignment = (uint32_t)max_u64(d->buffers[i].alignment, request->min_alignment)};
    return announcement_write(c, TENSOR_DESCRIPTOR, stream, d, announcement, err);
}

static bool can_shard(const struct descriptor *d, uint32_t stream)
{
    return d->layout == LAYOUT_ROW_MAJOR &&
           !(d->flags & (HAS_QUANTIZATION | HAS_SHARD | HAS_MEMBER_ROLE | HAS_EXTENSION_TYPE)) &&
           d->rank && d->shape[0] > 1 && !descriptor_is_dynamic(d) &&
           descriptor_element_bits(d) >= 8 &&
           packed_size(descriptor_element_bits(d), descriptor_elements(d)) >= SMALLEST_SHARDED &&
           stream <= UINT32_MAX - SHARDS;
}

/* Cuts along axis 0. Shard i goes on the request's stream plus i. */
static int send_shards(struct connection *c, uint32_t stream, struct descriptor *d,
                       const struct request *request, struct slice data, struct error *err)
{
    uint64_t rows = d->shape[0];
    uint64_t row_size = packed_size(descriptor_element_bits(d), descriptor_elements(d) / rows);
    uint64_t step = divide_up(rows, SHARDS);
    struct announcement announcement = {.shards = (uint32_t)divide_up(rows, step)};
    data.offset += d->byte_offset;
    d->byte_offset = 0;
    d->flags = HAS_SHARD;
    memcpy(d->parent_shape, d->shape, sizeof d->shape);
    memset(d->shard_offset, 0, sizeof d->shard_offset);
    for (; announcement.shard < announcement.shards;
         announcement.shard++, d->shard_offset[0] += step) {
        d->shape[0] = min_u64(step, rows - d->shard_offset[0]);
        d->buffers[0].size = d->shape[0] * row_size;
        TRY(announce(c, stream + announcement.shard, d, request, announcement, err));
        TRY(data_write(c, stream + announcement.shard,
                       &(struct slice){data.source, data.offset + d->shard_offset[0] * row_size,
                                       d->buffers[0].size},
                       1, err));
    }
    return 0;
}

/* The first preferred layout that the tensor has, or can be given, wins. Else it goes as it is. */
static int send_tensor(struct service *service, struct connection *c, uint32_t stream,
                       const struct request *request, struct offer *offer, uint32_t index,
                       bool alone, struct error *err)
{
    const struct item *item = volume_item(offer->volume, index);
    AUTO(source_close) struct source *converted = NULL;
    struct descriptor d;
    item_decode(item, &d);
    for (size_t i = 0; request->flags & ALLOW_TRANSCODE && i < request->layout_count &&
                       request->layouts[i] != d.layout && !converted;
         i++)
        TRY(transcode(service, offer, index, request->layouts[i], &d, &converted, err));

    if (alone && request->flags & PARALLEL_OK && can_shard(&d, stream))
        return send_shards(c, stream, &d, request,
                           converted ? (struct slice){converted, 0, converted->size}
                                     : volume_buffer(offer->volume, item, 0),
                           err);
    TRY(announce(c, stream, &d, request, (struct announcement){0}, err));
    if (converted)
        return data_write(c, stream, &(struct slice){converted, 0, converted->size}, 1, err);
    return data_write_item(c, stream, offer->volume, item, err);
}

int answer_item(struct client *client, uint32_t stream, const struct request *request,
                struct error *err)
{
    AUTO(offer_close) struct offer *offer = NULL;
    AUTO_VISIT struct visit visit = {0};
    struct service *service = client->service;
    uint32_t first;
    service->counters.requests[REQUEST_ITEM]++;
    TRY(visit_begin(service->library, visitor_user(&client->visitor), &visit, err));
    TRY(key_find(&visit, request->key, &offer, &first, err));
    for (uint32_t index = first; index < volume_item(offer->volume, first)->end; index++)
        TRY(send_tensor(service, client->c, stream, request, offer, index, index == first, err));
    return 0;
}
