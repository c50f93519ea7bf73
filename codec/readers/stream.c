#include "codec/readers/stream.h"

#include "codec/readers/table.h"

/* Saves a read for each of many small tensors. */
struct lookahead {
    struct source *source;
    uint64_t start, limit;
    struct bytes bytes;
};

/* Gives less than `size` only at the limit. */
static int lookahead_get(struct lookahead *ahead, uint64_t offset, size_t size, struct span *out,
                         struct error *err)
{
    size = min_u64(size, ahead->limit - offset);
    if (!ahead->bytes.size || !range_fits(offset - ahead->start, size, ahead->bytes.size)) {
        ahead->start = offset;
        ahead->bytes.size = 0;
        TRY(source_append(ahead->source,
                          min_u64(max_u64(size, ahead->source->overread), ahead->limit - offset),
                          offset, &ahead->bytes, err));
    }
    *out = span_at(ahead->bytes.data + (offset - ahead->start), size);
    return 0;
}

/* Leaves `*offset` alone if the tensor is not all there yet. */
static int read_tensor(struct builder *builder, struct lookahead *ahead, uint64_t *offset,
                       bool final, struct error *err)
{
    struct span descriptor;
    size_t size;
    TRY(lookahead_get(ahead, *offset, DESCRIPTOR_PREFIX_SIZE, &descriptor, err));
    if (descriptor.size < DESCRIPTOR_PREFIX_SIZE && !final)
        return 0;
    TRY(descriptor_measure(descriptor, &size, err));
    TRY(lookahead_get(ahead, *offset, size, &descriptor, err));
    if (descriptor.size < size)
        return final ? fail_invalid(err, "the stream is cut short inside a descriptor") : 0;

    TRY(descriptor_decode(descriptor, &builder->descriptor, err));
    uint64_t data_offset = *offset + size;
    uint64_t data_size = descriptor_data_size(&builder->descriptor);
    if (!range_fits(data_offset, data_size, ahead->limit)) {
        if (!builder->rules.permissive)
            TRY(descriptor_validate(&builder->descriptor, err));
        return final ? fail_invalid(err,
                                    "the stream is cut short: this tensor has %" PRIu64
                                    " bytes of data, but only %" PRIu64 " follow",
                                    data_size, ahead->limit - data_offset)
                     : 0;
    }
    TRY(builder_add(
        builder,
        &(struct new_item){.descriptor = descriptor, .data_offset = data_offset, .decoded = true},
        err));
    *offset = data_offset + data_size;
    return 0;
}

int stream_read(struct builder *builder, uint64_t *offset, bool final, struct error *err)
{
    struct lookahead ahead = {.source = builder->volume->source};
    int result = 0;
    ahead.limit = ahead.source->size;
    for (uint64_t before = UINT64_MAX; result == 0 && *offset < ahead.limit && *offset != before;) {
        before = *offset;
        result = interrupt_check(err) ? -1 : read_tensor(builder, &ahead, offset, final, err);
    }
    bytes_free(&ahead.bytes);
    if (result != 0)
        error_prefix(err, "at byte %" PRIu64, *offset);
    if (!final)
        return result;
    if (result != 0)
        TRY(builder_tolerate(builder, err));
    return builder_finish(builder, err);
}

static int read_whole(struct builder *builder, struct span name, struct error *err)
{
    (void)name;
    return stream_read(builder, &(uint64_t){0}, true, err);
}

/* A stream may be empty, so an empty file is one. */
static bool is_stream(struct span start)
{
    return !start.size || span_skip(&start, DESCRIPTOR_MAGIC);
}

const struct file_reader stream_reader = {
    .name = "stream",
    .format = FORMAT_STREAM,
    .suffixes = {".hry"},
    .recognise = is_stream,
    .read = read_whole,
};
