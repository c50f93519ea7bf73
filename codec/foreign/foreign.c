#include "codec/foreign/foreign.h"

#include "codec/foreign/convert.h"

int foreign_add(struct builder *builder, struct span name, const struct foreign_tensor *tensor,
                struct error *err)
{
    const struct dtype *type = tensor->type;
    struct slice stored = {builder->volume->source, tensor->offset, tensor->size};
    struct new_item item = {.name = name, .data_offset = tensor->offset};
    struct source *converted = NULL;
    struct descriptor d;
    descriptor_init(&d, type->tag,
                    tensor->column_major && tensor->rank ? LAYOUT_COLUMN_MAJOR : LAYOUT_ROW_MAJOR,
                    tensor->rank, tensor->shape);
    descriptor_set_type(&d, type);
    descriptor_add_buffer(&d, written_size(type->bits, descriptor_elements(&d)));
    REQUIRE(d.buffers[0].size <= tensor->size, err, "6-bit elements must fill whole bytes");

    if (type->kind == KIND_BOOL)
        TRY(packed_bools_open(stored, &converted, err));
    else if (tensor->big_endian)
        TRY(swapped_bytes_open(stored, dtype_width(type) / (type->kind == KIND_COMPLEX ? 2 : 1),
                               &converted, err));
    if (converted) {
        item.data_offset = 0;
        TRY(volume_add_source(builder->volume, converted, &item.source, err));
    }
    return builder_add_descriptor(builder, &d, item, err);
}
