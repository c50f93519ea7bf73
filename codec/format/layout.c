#include "codec/format/layout.h"

static void extension_fields(struct fields *f, struct descriptor *d)
{
    field(f, "extension_layout_id", FIELD_U64, &d->extension.id);
    f->blob(f, "extension_data", &d->extension.data, true);
}

static const struct layout extension_layout = {
    .tag = LAYOUT_EXTENSION, .name = "extension", .max_rank = MAX_RANK, .fields = extension_fields};
static const struct layout unknown_layout = {.name = "unknown", .max_rank = MAX_RANK};

static const struct layout *const layouts[] = {
    &row_major_layout,   &column_major_layout, &strided_layout,   &tiled_layout, &morton_layout,
    &hilbert_layout,     &coo_layout,          &csr_layout,       &csc_layout,   &csf_layout,
    &block_paged_layout, &composite_layout,    &extension_layout,
};

const struct layout *layout_at(size_t position)
{
    return position < COUNT_OF(layouts) ? layouts[position] : NULL;
}

const struct layout *layout_by_name(struct span name)
{
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        if (span_is(name, layouts[i]->name))
            return layouts[i];
    return NULL;
}

const struct layout *layout_by_tag(uint8_t tag)
{
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        if (layouts[i]->tag == tag)
            return layouts[i];
    return tag_is_private(tag) ? &extension_layout : &unknown_layout;
}

bool layout_is_known(uint8_t tag)
{
    return layout_by_tag(tag) != &unknown_layout;
}

bool layout_is_sparse(uint8_t tag)
{
    return tag >= LAYOUT_COO && tag <= LAYOUT_CSF;
}

void layout_fields(struct fields *f, struct descriptor *d)
{
    const struct layout *layout = layout_by_tag(d->layout);
    if (layout->fields)
        layout->fields(f, d);
}

unsigned layout_buffer_count(const struct descriptor *d)
{
    const struct layout *layout = layout_by_tag(d->layout);
    if (d->layout == LAYOUT_COMPOSITE)
        return 0;
    if (d->layout == LAYOUT_CSF)
        return 2 * d->rank + 1;
    return 1U + (layout->roles[0] != NULL) + (layout->roles[1] != NULL);
}

int layout_require_buffer(const struct descriptor *d, unsigned buffer, uint64_t count,
                          uint64_t bits, struct error *err)
{
    uint64_t needed = size_add(packed_size(bits, count), buffer ? 0 : d->byte_offset);
    REQUIRE(needed != UINT64_MAX, err, "the size of buffer %u overflows 64 bits", buffer);
    REQUIRE(d->buffers[buffer].size >= needed, err,
            "buffer %u (%s) has %" PRIu64 " bytes, but needs %" PRIu64, buffer,
            descriptor_role(d, buffer).text, d->buffers[buffer].size, needed);
    return 0;
}

int layout_require_elements(const struct descriptor *d, int128 lowest, int128 end,
                            struct error *err)
{
    uint64_t bits = descriptor_element_bits(d);
    REQUIRE(-lowest < UINT64_MAX && packed_size(bits, (uint64_t)-lowest) <= d->byte_offset, err,
            "the strides reach before the start of buffer 0");
    return layout_require_buffer(d, 0, end < UINT64_MAX ? (uint64_t)end : UINT64_MAX, bits, err);
}
