/* .views/npy: a header, then the logical tensor. */
#include "codec/foreign/npy.h"
#include "fs/tree/node.h"

/* From this size on the data starts on a page, as it does in a container. */
#define PAGE_ALIGNED_FROM (64 * KIB)

static const struct dtype *type_of(const struct logical *logical)
{
    return logical->type->numpy ? logical->type : dtype_by_tag(DTYPE_FLOAT32);
}

static uint64_t data_size(const struct logical *logical)
{
    return logical->count * dtype_width(type_of(logical));
}

static int write_header(const struct logical *logical, bool column_major, struct bytes *out,
                        struct error *err)
{
    npy_write_header(type_of(logical), logical->shape, logical->rank, column_major,
                     data_size(logical) >= PAGE_ALIGNED_FROM ? 4096 : 64, out);
    return bytes_check(out, err);
}

int npy_size(struct values *values, uint32_t index, uint64_t *size, struct error *err)
{
    AUTO_BYTES struct bytes header = {0};
    struct logical logical;
    *size = 0;
    TRY(values_describe(values, index, &logical, err));
    if (!logical.type)
        return 0;
    TRY(write_header(&logical, false, &header, err));
    *size = header.size + data_size(&logical);
    return 0;
}

int npy_content(struct values *values, uint32_t index, struct regions *out, struct error *err)
{
    AUTO_BYTES struct bytes header = {0};
    AUTO_BYTES struct bytes ranges = {0};
    struct logical logical;
    bool row_major = false;
    bool column_major = false;
    TRY(values_describe(values, index, &logical, err));
    if (logical.type->numpy && logical.type->bits >= 8) {
        TRY(values_find_stored(values, index, LAYOUT_ROW_MAJOR, &ranges, &row_major, err));
        if (!row_major)
            TRY(values_find_stored(values, index, LAYOUT_COLUMN_MAJOR, &ranges, &column_major,
                                   err));
    }
    TRY(write_header(&logical, column_major, &header, err));
    TRY(regions_add_bytes(out, bytes_span(&header), err));
    if (row_major || column_major)
        return regions_add_slices(out, &ranges, err);
    return values_add_regions(values, index, type_of(&logical), out, err);
}
