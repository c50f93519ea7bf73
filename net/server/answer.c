#include "net/server/answer.h"

#include "codec/volume/kv.h"
#include "net/wire/conventions.h"

enum { SHARDS = 4 };
#define SMALLEST_SHARDED MIB

static int send_bytes(struct connection *c, uint32_t stream, struct slice range, struct error *err)
{
    struct descriptor d;
    descriptor_init(&d, DTYPE_UINT8, LAYOUT_ROW_MAJOR, 1, &range.size);
    descriptor_add_buffer(&d, range.size);
    TRY(announcement_write(c, TENSOR_DESCRIPTOR, stream, &d, (struct announcement){0}, err));
    return data_write(c, stream, &range, 1, err);
}

static int answer_listing(struct library *library, struct connection *c, uint32_t stream,
                          struct span path, struct error *err)
{
    AUTO(regions_free) struct regions *records = NULL;
    TRY(regions_new(&records, err));
    TRY(library_list(library, path, records, err));
    return send_bytes(c, stream, (struct slice){&records->source, 0, records->source.size}, err);
}

static int fail_outside(struct error *err)
{
    return fail(err, ENOENT, "the range lies outside the item's buffers");
}

/* Attachments are numbered after the items. */
static int find_buffer(const struct volume *volume, uint64_t index, uint64_t buffer,
                       struct regions *out, struct error *err)
{
    struct kv_entry entry;
    struct span path;
    if (index < volume->count) {
        const struct item *item = volume_item(volume, (uint32_t)index);
        return buffer < item->buffer_count
                   ? regions_add_slice(out, volume_buffer(volume, item, (unsigned)buffer), err)
                   : fail_outside(err);
    }
    for (struct cursor entries = kv_begin(volume->kv); !buffer && kv_next(&entries, &entry);)
        if (kv_is_attachment(&entry, &path) && index-- == volume->count)
            return regions_borrow_bytes(out, kv_content(&entry), err);
    return fail_outside(err);
}

static int answer_range(struct library *library, struct connection *c, uint32_t stream,
                        struct span key, struct error *err)
{
    AUTO(offer_release) struct offer *offer = NULL;
    AUTO(regions_free) struct regions *data = NULL;
    struct span generation = span_split(&key, '/');
    uint64_t index;
    uint64_t buffer;
    struct slice range;
    uint64_t *const numbers[] = {&index, &buffer, &range.offset, &range.size};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (!parse_number(span_split(&key, '/'), 10, numbers[i]))
            return fail(err, ENOENT, "the range key is malformed");
    if (library_offer(library, key, generation, &offer, err) != 0 && err->code != ENOENT &&
        err->code != EBADMSG && err->code != EISDIR)
        return -1;
    if (!offer || !span_is(generation, offer->volume->version.text))
        return fail(err, ESTALE,
                    "the file has changed or gone since it was listed; mount it again");

    /* An empty range asks whether earlier ones can be trusted, whichever file they were of. */
    if (!range.size)
        TRY(volume_check(offer->volume, err));
    TRY(regions_new(&data, err));
    TRY(find_buffer(offer->volume, index, buffer, data, err));
    range.source = &data->source;
    return range_fits(range.offset, range.size, data->source.size)
               ? send_bytes(c, stream, range, err)
               : fail_outside(err);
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

int answer_request(struct service *service, struct connection *c, uint32_t stream,
                   const struct request *request, struct error *err)
{
    AUTO(offer_release) struct offer *offer = NULL;
    struct span key = request->key;
    uint32_t first;
    c->copies = span_skip(&key, CHECKED_KEY);
    if (c->copies || span_skip(&key, RANGE_KEY))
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
