#include "codec/format/layout.h"
#include "codec/format/quantization.h"
#include "codec/format/sections.h"

static int validate_header(const struct descriptor *d, struct error *err)
{
    REQUIRE(d->flags < 2 * HAS_MEMBER_ROLE, err, "a reserved flag is set (flags 0x%08X)", d->flags);
    REQUIRE(dtype_by_tag(d->type) || tag_is_private(d->type), err, "unknown type tag 0x%02X",
            d->type);
    REQUIRE(layout_is_known(d->layout), err, "unknown layout tag 0x%02X", d->layout);
    REQUIRE(!d->flaw, err, "%s", d->flaw);
    REQUIRE(d->minor > 0 || !d->trailing.size, err,
            "the descriptor has %zu bytes past its last field", d->trailing.size);
    return 0;
}

static int validate_buffer_count(const struct descriptor *d, struct error *err)
{
    unsigned expected = layout_buffer_count(d) + quantization_buffer_count(d);
    bool open_ended = tag_is_private(d->layout);
    REQUIRE(d->buffer_count == expected || (open_ended && d->buffer_count > expected), err,
            "this %s tensor needs %u buffers, not %u", layout_by_tag(d->layout)->name, expected,
            d->buffer_count);
    return 0;
}

int descriptor_validate(const struct descriptor *d, struct error *err)
{
    const struct layout *layout = layout_by_tag(d->layout);
    TRY(validate_header(d, err));
    TRY(handles_validate(d, err));
    TRY(sections_validate(d, err));
    REQUIRE(d->rank >= layout->min_rank && d->rank <= layout->max_rank, err,
            "a %s tensor cannot have rank %u", layout->name, d->rank);
    if (d->flags & HAS_QUANTIZATION)
        TRY(quantization_validate(d, err));
    TRY(validate_buffer_count(d, err));
    REQUIRE(d->byte_offset <= (d->buffer_count ? d->buffers[0].size : 0), err,
            "byte_offset %" PRIu64 " lies outside buffer 0", d->byte_offset);
    return layout->validate ? layout->validate(d, err) : 0;
}
