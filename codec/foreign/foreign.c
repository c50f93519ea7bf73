#include "codec/foreign/foreign.h"

#include "codec/foreign/convert.h"

static int convert(struct volume *volume, struct conversion conversion, uint64_t size,
                   struct new_item *item, struct error *err)
{
    struct slice input = {volume_source(volume, item->source), item->data_offset, size};
    struct source *converted;
    TRY(conversion.width ? numbers_converted_open(input, conversion, &converted, err)
                         : packed_bools_open(input, &converted, err));
    item->data_offset = 0;
    return volume_add_source(volume, converted, &item->source, err);
}

static uint8_t layout_of(const struct foreign_tensor *tensor)
{
    if (tensor->strides)
        return LAYOUT_STRIDED;
    return tensor->column_major && tensor->rank ? LAYOUT_COLUMN_MAJOR : LAYOUT_ROW_MAJOR;
}

int foreign_add(struct builder *builder, struct span name, const struct foreign_tensor *tensor,
                struct error *err)
{
    const struct dtype *type = tensor->type;
    struct new_item item = {.name = name, .data_offset = tensor->offset, .source = tensor->source};
    bool is_complex = type->kind == KIND_COMPLEX;
    struct descriptor d;
    descriptor_init(&d, type->tag, layout_of(tensor), tensor->rank, tensor->shape);
    descriptor_set_type(&d, type);
    if (tensor->strides)
        memcpy(d.strides, tensor->strides, d.rank * sizeof *d.strides);
    descriptor_add_buffer(&d, written_size(type->bits, tensor->strides
                                                           ? tensor->size / dtype_width(type)
                                                           : descriptor_elements(&d)));
    REQUIRE(d.buffers[0].size <= tensor->size, err, "6-bit elements must fill whole bytes");

    struct conversion conversion = {
        .width = type->kind == KIND_BOOL ? 0 : dtype_width(type) / (is_complex ? 2 : 1),
        .swaps = tensor->big_endian,
        .negates = {tensor->negated & NEGATED_REAL,
                    tensor->negated & (is_complex ? NEGATED_IMAGINARY : NEGATED_REAL)}};
    if (type->kind == KIND_BOOL || tensor->big_endian || tensor->negated)
        TRY(convert(builder->volume, conversion, tensor->size, &item, err));
    return builder_add_descriptor(builder, &d, item, err);
}
