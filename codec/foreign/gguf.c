#include "codec/foreign/gguf.h"

#include "codec/base/sort.h"
#include "codec/foreign/foreign.h"
#include "codec/foreign/gguf_header.h"
#include "codec/format/gguf_types.h"
#include "codec/readers/table.h"

const char gguf_part_advice[] = "a part of a split GGUF is read alone; for all of it, name one of "
                                "its files NAME-0000X-of-0000N.gguf where they lie together";

/* `room` reaches to the next tensor. That is all that tells the size of an unknown type. */
static int measure(const struct gguf_tensor *tensor, uint64_t room, uint64_t *size,
                   struct error *err)
{
    struct gguf_type type = gguf_type_by_id(tensor->type);
    uint64_t count = size_product(tensor->shape, tensor->rank);
    uint64_t row = tensor->rank ? tensor->shape[tensor->rank - 1] : 1;
    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        REQUIRE(tensor->shape[axis] <= INT64_MAX && count <= INT64_MAX, err,
                "its shape is too large");
    REQUIRE(!type.block_size || row % type.block_elements == 0, err,
            "its rows are not whole blocks of %s", type.name);
    *size = type.block_size ? size_mul(count / type.block_elements, type.block_size)
            : count         ? max_u64(room, 1)
                            : 0;
    return 0;
}

static int add_tensor(struct builder *builder, const struct gguf_header *header,
                      const struct gguf_tensor *tensor, struct extent data, struct error *err)
{
    struct gguf_type type = gguf_type_by_id(tensor->type);
    struct gguf_layout layout = {tensor->type, header->is_big_endian};
    struct descriptor d;
    if (type.plain) {
        struct foreign_tensor plain = {dtype_by_name(span_of(type.plain)), tensor->rank,
                                       .big_endian = header->is_big_endian && type.block_size > 1,
                                       .offset = data.offset, .size = data.size};
        memcpy(plain.shape, tensor->shape, sizeof tensor->shape);
        TRY(foreign_add(builder, tensor->name, &plain, err));
        volume_item(builder->volume, builder->count - 1)->flags |= ITEM_GGUF;
        return 0;
    }
    descriptor_init(&d, 0, 0, tensor->rank, tensor->shape);
    gguf_layout_set(&d, &layout);
    descriptor_add_buffer(&d, data.size);
    return builder_add_descriptor(
        builder, &d, (struct new_item){.name = tensor->name, .data_offset = data.offset}, err);
}

static int locate(const struct gguf_header *header, const struct gguf_tensor *tensor, uint64_t next,
                  uint64_t file_size, struct extent *out, struct error *err)
{
    uint64_t start = size_add(header->data_start, tensor->offset);
    uint64_t end = min_u64(size_add(header->data_start, next), file_size);
    TRY(measure(tensor, end > start ? end - start : 0, &out->size, err));
    out->offset = out->size ? start : 0;
    REQUIRE(range_fits(out->offset, out->size, file_size), err,
            "its data lies past the end of the file, which is cut short");
    REQUIRE(!out->size || out->size <= end - start, err, "its data overlaps another tensor's");
    return 0;
}

/* In the order of their data. */
static int add_tensors(struct builder *builder, const struct gguf_header *header, struct error *err)
{
    const struct gguf_tensor *tensors = LIST_ITEMS(struct gguf_tensor, &header->tensors);
    size_t count = LIST_COUNT(struct gguf_tensor, &header->tensors);
    AUTO(free) struct pair *order = NULL;
    NEW_RAW(order, count, err);
    for (size_t i = 0; i < count; i++) {
        bool has_data = size_product(tensors[i].shape, tensors[i].rank);
        order[i] = (struct pair){size_add(size_mul(2, tensors[i].offset), has_data), i};
    }
    sort_pairs(order, count);
    for (size_t i = 0; i < count; i++) {
        const struct gguf_tensor *tensor = &tensors[order[i].value];
        uint64_t next = i + 1 < count ? tensors[order[i + 1].value].offset : UINT64_MAX;
        struct extent data;
        if (locate(header, tensor, next, builder->volume->source->size, &data, err) != 0)
            return fail_within(err, "tensor %.*s", SPAN_FORMAT(tensor->name));
        TRY(add_tensor(builder, header, tensor, data, err));
    }
    return 0;
}

int gguf_check_whole(const struct volume *volume, struct error *err)
{
    struct kv_entry entry;
    uint64_t count;
    REQUIRE(!kv_find(volume->kv, "split.tensors.count", &entry) || !kv_number(&entry, &count) ||
                count == volume->count,
            err, "the split GGUF should have %" PRIu64 " tensors, but its files hold %" PRIu32,
            count, (uint32_t)volume->count);
    return 0;
}

static int read_gguf(struct builder *builder, struct span name, struct error *err)
{
    AUTO_GGUF_HEADER struct gguf_header header = {0};
    struct error ignored;
    (void)name;
    TRY(gguf_header_read(builder->volume->source, &header, err));
    TRY(volume_set_kv(builder->volume, bytes_span(&header.kv.section), err));
    TRY(add_tensors(builder, &header, err));
    if (gguf_check_whole(builder->volume, &ignored) != 0)
        builder->volume->advice = gguf_part_advice;
    return 0;
}

static bool is_gguf(struct span start)
{
    return span_skip(&start, GGUF_MAGIC);
}

const struct file_reader gguf_reader = {
    .name = "gguf",
    .format = FORMAT_FOREIGN,
    .suffixes = {GGUF_SUFFIX},
    .yields = true,
    .recognise = is_gguf,
    .read = read_gguf,
};
