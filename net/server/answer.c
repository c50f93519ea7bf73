#include "net/server/answer.h"

#include "net/wire/conventions.h"

enum { SHARDS = 4 };
#define SMALLEST_SHARDED MIB

static int send_bytes(struct connection *c, uint32_t stream, struct source *source,
                      struct extent range, struct error *err)
{
    struct descriptor d;
    descriptor_init(&d, DTYPE_UINT8, LAYOUT_ROW_MAJOR, 1, &range.size);
    descriptor_add_buffer(&d, range.size);
    TRY(announcement_write(c, TENSOR_DESCRIPTOR, stream, &d, (struct announcement){0}, err));
    return data_write(c, stream, source, &range, 1, err);
}

static int answer_listing(struct library *library, struct connection *c, uint32_t stream,
                          struct span path, struct error *err)
{
    AUTO(regions_free) struct regions *records = NULL;
    TRY(regions_new(&records, err));
    TRY(library_list(library, path, records, err));
    return send_bytes(c, stream, &records->source, (struct extent){0, records->source.size}, err);
}

static int answer_range(struct library *library, struct connection *c, uint32_t stream,
                        struct span key, struct error *err)
{
    AUTO(offer_release) struct offer *offer = NULL;
    struct span generation = span_split(&key, '/');
    uint64_t index;
    uint64_t buffer;
    struct extent range;
    uint64_t *const numbers[] = {&index, &buffer, &range.offset, &range.size};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (!parse_number(span_split(&key, '/'), 10, numbers[i]))
            return fail(err, ENOENT, "the range key is malformed");
    if (library_offer(library, key, &offer, err) != 0 && err->code != ENOENT &&
        err->code != EBADMSG)
        return -1;
    if (!offer || !span_is(generation, offer->volume->version.text))
        return fail(err, ESTALE,
                    "the file has changed or gone since it was listed; mount it again");

    const struct item *item =
        index < offer->volume->count ? volume_item(offer->volume, (uint32_t)index) : NULL;
    if (!item || buffer >= item->buffer_count ||
        !range_fits(range.offset, range.size, item_buffer(item, (unsigned)buffer).size))
        return fail(err, ENOENT, "the range lies outside the item's buffers");
    range.offset += item_buffer(item, (unsigned)buffer).offset;
    return send_bytes(c, stream, offer->volume->source, range, err);
}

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
                       const struct request *request, struct source *source, uint64_t offset,
                       struct error *err)
{
    uint64_t rows = d->shape[0];
    uint64_t row_size = packed_size(descriptor_element_bits(d), descriptor_elements(d) / rows);
    uint64_t step = divide_up(rows, SHARDS);
    struct announcement announcement = {.shards = (uint32_t)divide_up(rows, step)};
    offset += d->byte_offset;
    d->byte_offset = 0;
    d->flags = HAS_SHARD;
    memcpy(d->parent_shape, d->shape, sizeof d->shape);
    memset(d->shard_offset, 0, sizeof d->shard_offset);
    for (; announcement.shard < announcement.shards;
         announcement.shard++, d->shard_offset[0] += step) {
        d->shape[0] = min_u64(step, rows - d->shard_offset[0]);
        d->buffers[0].size = d->shape[0] * row_size;
        TRY(announce(c, stream + announcement.shard, d, request, announcement, err));
        TRY(data_write(c, stream + announcement.shard, source,
                       &(struct extent){offset + d->shard_offset[0] * row_size, d->buffers[0].size},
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
        return send_shards(c, stream, &d, request, converted ? converted : offer->volume->source,
                           converted ? 0 : item->data_offset, err);
    TRY(announce(c, stream, &d, request, (struct announcement){0}, err));
    if (converted)
        return data_write(c, stream, converted, &(struct extent){0, converted->size}, 1, err);
    return data_write_item(c, stream, offer->volume, item, err);
}

int answer_request(struct service *service, struct connection *c, uint32_t stream,
                   const struct request *request, struct error *err)
{
    AUTO(offer_release) struct offer *offer = NULL;
    struct span key = request->key;
    uint32_t first;
    if (span_skip(&key, RANGE_KEY))
        return answer_range(service->library, c, stream, key, err);
    if (span_is(key, CATALOG_KEY))
        return answer_listing(service->library, c, stream, span_of(""), err);
    if (span_skip(&key, CATALOG_KEY "/"))
        return answer_listing(service->library, c, stream, key, err);

    TRY(library_find(service->library, key, &offer, &first, err));
    for (uint32_t index = first; index < volume_item(offer->volume, first)->end; index++)
        TRY(send_tensor(service, c, stream, request, offer, index, index == first, err));
    return 0;
}
