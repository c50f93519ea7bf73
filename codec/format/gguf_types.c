#include "codec/format/gguf_types.h"

#include <stdio.h>

static const struct gguf_type types[] = {
    {0, "F32", 1, 4, "float32", true},
    {1, "F16", 1, 2, "float16", true},
    {30, "BF16", 1, 2, "bfloat16", true},
    {28, "F64", 1, 8, "float64", true},
    {24, "I8", 1, 1, "int8", true},
    {25, "I16", 1, 2, "int16", true},
    {26, "I32", 1, 4, "int32", true},
    {27, "I64", 1, 8, "int64", true},
    {GGUF_Q4_0, "Q4_0", 32, 18, NULL, true},
    {GGUF_Q4_1, "Q4_1", 32, 20, NULL, true},
    {GGUF_Q5_0, "Q5_0", 32, 22, NULL, true},
    {GGUF_Q5_1, "Q5_1", 32, 24, NULL, true},
    {GGUF_Q8_0, "Q8_0", 32, 34, NULL, true},
    {GGUF_Q2_K, "Q2_K", 256, 84, NULL, true},
    {GGUF_Q3_K, "Q3_K", 256, 110, NULL, true},
    {GGUF_Q4_K, "Q4_K", 256, 144, NULL, true},
    {GGUF_Q5_K, "Q5_K", 256, 176, NULL, true},
    {GGUF_Q6_K, "Q6_K", 256, 210, NULL, true},
    {GGUF_MXFP4, "MXFP4", 32, 17, NULL, true},
    {9, "Q8_1", 32, 36, NULL, false},
    {15, "Q8_K", 256, 292, NULL, false},
    {16, "IQ2_XXS", 256, 66, NULL, false},
    {17, "IQ2_XS", 256, 74, NULL, false},
    {18, "IQ3_XXS", 256, 98, NULL, false},
    {19, "IQ1_S", 256, 50, NULL, false},
    {20, "IQ4_NL", 32, 18, NULL, false},
    {21, "IQ3_S", 256, 110, NULL, false},
    {22, "IQ2_S", 256, 82, NULL, false},
    {23, "IQ4_XS", 256, 136, NULL, false},
    {29, "IQ1_M", 256, 56, NULL, false},
    {34, "TQ1_0", 256, 54, NULL, false},
    {35, "TQ2_0", 256, 66, NULL, false},
    {40, "NVFP4", 64, 36, NULL, false},
    {41, "Q1_0", 128, 18, NULL, false},
    {42, "Q2_0", 64, 18, NULL, false},
};

struct gguf_type gguf_type_by_id(uint32_t id)
{
    struct gguf_type unknown = {.id = id};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].id == id)
            return types[i];
    snprintf(unknown.name, sizeof unknown.name, "%" PRIu32, id);
    return unknown;
}

bool gguf_type_of_plain(const struct dtype *plain, struct gguf_type *out)
{
    for (size_t i = 0; types[i].plain; i++)
        if (strcmp(types[i].plain, plain->name) == 0) {
            *out = types[i];
            return true;
        }
    return false;
}

void gguf_layout_set(struct descriptor *d, const struct gguf_layout *layout)
{
    d->type = DTYPE_FLOAT32;
    d->layout = LAYOUT_EXTENSION;
    d->extension.id = GGUF_LAYOUT_ID;
    d->extension.data = span_at(layout, sizeof *layout);
}

static bool has_whole_blocks(const struct descriptor *d, const struct gguf_type *type)
{
    return d->type == DTYPE_FLOAT32 && !(d->flags & HAS_QUANTIZATION) && d->buffer_count == 1 &&
           !d->byte_offset && d->rank && d->shape[d->rank - 1] % type->block_elements == 0 &&
           descriptor_elements(d) / type->block_elements <= d->buffers[0].size / type->block_size;
}

bool gguf_layout_of(const struct descriptor *d, struct gguf_type *out)
{
    struct gguf_layout layout;
    if (d->layout != LAYOUT_EXTENSION || d->extension.id != GGUF_LAYOUT_ID ||
        d->extension.data.size != sizeof layout)
        return false;
    memcpy(&layout, d->extension.data.data, sizeof layout);
    *out = gguf_type_by_id(layout.type);
    out->has_values =
        out->has_values && !out->plain && !layout.is_big_endian && has_whole_blocks(d, out);
    return true;
}
