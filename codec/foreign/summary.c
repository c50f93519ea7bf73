#include "codec/foreign/summary.h"

#include <stdio.h>

#include "codec/format/gguf_types.h"
#include "codec/format/quantization.h"

struct short_text summary_type(const struct descriptor *d)
{
    const struct dtype *type = dtype_by_tag(d->type);
    struct short_text name;
    if (type || tag_is_private(d->type))
        snprintf(name.text, sizeof name.text, "%s", type ? type->name : "extension");
    else
        snprintf(name.text, sizeof name.text, "0x%02X", d->type);
    return name;
}

struct short_text summary_quantization(const struct descriptor *d)
{
    struct short_text name = {""};
    struct gguf_type gguf;
    if (gguf_layout_of(d, &gguf))
        snprintf(name.text, sizeof name.text, "%s%s", gguf.name, gguf.has_values ? "" : " (raw)");
    else if (quantization_name(d))
        snprintf(name.text, sizeof name.text, "%s", quantization_name(d));
    return name;
}

void summary_sizes(const uint64_t *sizes, uint32_t count, struct bytes *out)
{
    bytes_printf(out, "[");
    for (uint32_t i = 0; i < count; i++) {
        if (sizes[i] == DYNAMIC_DIMENSION)
            bytes_printf(out, "%snull", i ? ", " : "");
        else
            bytes_printf(out, "%s%" PRIu64, i ? ", " : "", sizes[i]);
    }
    bytes_printf(out, "]");
}

void summary_shape(const struct descriptor *d, struct bytes *out)
{
    summary_sizes(d->shape, d->rank, out);
}
