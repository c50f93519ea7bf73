#include "codec/foreign/summary.h"

#include <stdio.h>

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

void summary_shape(const struct descriptor *d, struct bytes *out)
{
    bytes_printf(out, "[");
    for (uint32_t axis = 0; axis < d->rank; axis++) {
        if (d->shape[axis] == DYNAMIC_DIMENSION)
            bytes_printf(out, "%snull", axis ? ", " : "");
        else
            bytes_printf(out, "%s%" PRIu64, axis ? ", " : "", d->shape[axis]);
    }
    bytes_printf(out, "]");
}
