#include "codec/format/address.h"
#include "codec/format/layout.h"
#include "codec/values/tensor.h"
#include "net/server/answer.h"

#define CHUNK (64 * KIB) /* Elements read at a time. */

/* The converted tensor, which holds its share of the server's limit until it is closed. */
struct converted {
    struct source source;
    struct service *service;
    _Alignas(16) uint8_t data[];
};

static int converted_lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                          struct error *err)
{
    (void)err;
    *loan = (struct loan){.size = size, .data = ((struct converted *)source)->data + offset};
    return 0;
}

static void converted_close(struct source *source)
{
    ((struct converted *)source)->service->transcoding -= source->size;
    free(source);
}

static const struct source_ops converted_ops = {.lend = converted_lend, .close = converted_close};

static struct converted *converted_new(struct service *service, uint64_t size)
{
    if (size > service->transcode_limit)
        return NULL;
    uint64_t in_use = atomic_fetch_add(&service->transcoding, size) + size;
    struct converted *converted =
        in_use <= service->transcode_limit ? malloc(sizeof *converted + size) : NULL;
    if (!converted) {
        service->transcoding -= size;
        return NULL;
    }
    source_init(&converted->source, &converted_ops, size);
    converted->service = service;
    return converted;
}

static int fill(struct source *row_major, const struct descriptor *d, size_t width, uint8_t *out,
                struct error *err)
{
    AUTO_BYTES struct bytes chunk = {0};
    struct addressing plan;
    uint64_t index[MAX_RANK] = {0};
    if (d->layout == LAYOUT_ROW_MAJOR)
        return source_read(row_major, out, row_major->size, 0, err);
    addressing_plan(d, &plan);
    for (uint64_t done = 0; done < row_major->size; done += chunk.size) {
        chunk.size = 0;
        TRY(source_append(row_major, min_u64(CHUNK * width, row_major->size - done), done, &chunk,
                          err));
        for (size_t i = 0; i < chunk.size / width; i++, advance_index(index, d->shape, d->rank, 1))
            element_copy(out, (size_t)address_of(&plan, index), chunk.data, i, width);
    }
    return 0;
}

/* A sparse correction acts only where it stores entries, so making it dense would change the sum.
 */
static bool can_convert(const struct descriptor *d, uint8_t layout)
{
    return (layout == LAYOUT_ROW_MAJOR || layout == LAYOUT_COLUMN_MAJOR) && d->rank &&
           d->layout != LAYOUT_COMPOSITE && d->layout != LAYOUT_BLOCK_PAGED &&
           !(d->flags & HAS_QUANTIZATION) && descriptor_element_bits(d) >= 8 &&
           !(layout_is_sparse(d->layout) && d->flags & HAS_MEMBER_ROLE);
}

int transcode(struct service *service, struct offer *offer, uint32_t index, uint8_t layout,
              struct descriptor *d, struct source **out, struct error *err)
{
    AUTO(regions_free) struct regions *row_major = NULL;
    struct logical logical;
    if (!can_convert(d, layout))
        return 0;
    TRY(values_describe(offer->values, index, &logical, err));
    struct converted *converted =
        logical.type ? converted_new(service, logical.count * dtype_width(logical.type)) : NULL;
    if (!converted)
        return 0;
    *out = &converted->source;

    d->layout = layout;
    d->byte_offset = d->tile_levels = d->buffer_count = 0;
    descriptor_add_buffer(d, converted->source.size);
    TRY(regions_new(&row_major, err));
    TRY(values_add_regions(offer->values, index, logical.type, row_major, err));
    return fill(&row_major->source, d, dtype_width(logical.type), converted->data, err);
}
