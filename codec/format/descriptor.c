#include "codec/format/descriptor.h"

#include <stdio.h>

#include "codec/format/layout.h"
#include "codec/format/quantization.h"

void descriptor_init(struct descriptor *d, uint8_t type, uint8_t layout, uint32_t rank,
                     const uint64_t *shape)
{
    memset(d, 0, offsetof(struct descriptor, shape));
    d->major = 1;
    d->type = type;
    d->layout = layout;
    d->rank = rank;
    if (shape)
        memcpy(d->shape, shape, rank * sizeof *shape);
}

void descriptor_add_buffer(struct descriptor *d, uint64_t size)
{
    d->buffers[d->buffer_count++] = (struct handle){.size = size, .alignment = MIN_ALIGNMENT};
}

bool descriptor_is_dynamic(const struct descriptor *d)
{
    for (uint32_t axis = 0; axis < d->rank; axis++)
        if (d->shape[axis] == DYNAMIC_DIMENSION)
            return true;
    return false;
}

uint64_t descriptor_elements(const struct descriptor *d)
{
    return size_product(d->shape, d->rank);
}

uint64_t descriptor_data_size(const struct descriptor *d)
{
    uint64_t size = 0;
    for (unsigned i = 0; i < d->buffer_count; i++)
        size = size_add(size, d->buffers[i].size);
    return size;
}

static struct extension_type section_of(const struct dtype *type)
{
    return (struct extension_type){
        .bit_width = type->bits,
        .exponent_bias = (uint32_t)dtype_bias(type),
        .packing_factor = 1,
        .is_float = 1,
        .sign_bits = 1,
        .exponent_bits = (uint8_t)type->exponent_bits,
        .mantissa_bits = (uint8_t)type->mantissa_bits,
        .has_nan = 1,
    };
}

const struct dtype *descriptor_type(const struct descriptor *d)
{
    const struct dtype *type = dtype_of_extension(d->type);
    if (!type)
        return dtype_by_tag(d->type);
    struct extension_type ours = section_of(type);
    bool same =
        d->flags & HAS_EXTENSION_TYPE && memcmp(&ours, &d->extension_type, sizeof ours) == 0;
    return same ? type : NULL;
}

void descriptor_set_type(struct descriptor *d, const struct dtype *type)
{
    d->type = type->tag;
    if (!tag_is_private(type->tag))
        return;
    d->flags |= HAS_EXTENSION_TYPE;
    d->extension_type = section_of(type);
}

uint64_t descriptor_element_bits(const struct descriptor *d)
{
    const struct dtype *type = dtype_by_tag(d->type);
    uint32_t width = d->extension_type.bit_width;
    if (type)
        return type->bits;
    return width < 8 ? width : width / 8 * 8;
}

struct role descriptor_role(const struct descriptor *d, unsigned buffer)
{
    const struct layout *layout = layout_by_tag(d->layout);
    struct role role;
    const char *name = NULL;
    if (buffer == 0)
        name = "bin";
    else if (buffer >= layout_buffer_count(d))
        name = quantization_role(d, buffer);
    else if (d->layout != LAYOUT_CSF)
        name = layout->roles[buffer - 1];

    if (name)
        snprintf(role.text, sizeof role.text, "%s", name);
    else if (d->layout == LAYOUT_CSF && buffer < layout_buffer_count(d))
        snprintf(role.text, sizeof role.text, "%s%u", buffer % 2 ? "pos" : "crd", (buffer - 1) / 2);
    else
        snprintf(role.text, sizeof role.text, "buf%u", buffer);
    return role;
}

bool role_exists(struct span text)
{
    if (span_is(text, "bin") || span_is(text, "scales") || span_is(text, "zero_points"))
        return true;
    for (size_t i = 0; layout_at(i); i++)
        for (size_t k = 0; k < COUNT_OF(layout_at(i)->roles); k++)
            if (layout_at(i)->roles[k] && span_is(text, layout_at(i)->roles[k]))
                return true;
    if (!span_skip(&text, "pos") && !span_skip(&text, "crd") && !span_skip(&text, "buf"))
        return false;
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] < '0' || text.data[i] > '9')
            return false;
    return text.size > 0;
}
