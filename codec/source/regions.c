#include "codec/source/regions.h"

#include "codec/base/sort.h"

struct region regions_piece(const struct regions *regions, uint64_t size, uint64_t offset)
{
    const struct region *list = LIST_ITEMS(struct region, &regions->list);
    size_t count = LIST_COUNT(struct region, &regions->list);
    struct region piece = list[count_up_to(list, count, sizeof *list, offset) - 1];
    uint64_t skipped = offset - piece.start;
    return (struct region){offset, min_u64(size, piece.size - skipped), piece.source,
                           piece.offset + skipped, piece.source ? NULL : piece.data + skipped};
}

int region_read(const struct region *region, void *out, struct error *err)
{
    if (region->source)
        return source_read(region->source, out, region->size, region->offset, err);
    memcpy(out, region->data, region->size);
    return 0;
}

static int regions_read(struct source *source, void *out, size_t size, uint64_t offset,
                        struct error *err)
{
    for (size_t done = 0; done < size;) {
        struct region piece = regions_piece((struct regions *)source, size - done, offset + done);
        TRY(region_read(&piece, (uint8_t *)out + done, err));
        done += piece.size;
    }
    return 0;
}

static int regions_lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                        struct error *err)
{
    struct region piece = regions_piece((struct regions *)source, size, offset);
    if (piece.source)
        return source_lend(piece.source, piece.size, piece.offset, loan, err);
    *loan = (struct loan){.size = piece.size, .data = piece.data};
    return 0;
}

static int regions_check(struct source *source, struct error *err)
{
    const struct source *checked = NULL;
    LIST_EACH(const struct region, region, &((struct regions *)source)->list)
        if (region->source && region->source != checked) {
            TRY(source_check(region->source, err));
            checked = region->source;
        }
    return 0;
}

static int regions_audit(struct source *source, struct extent range, bool *covered,
                         struct error *err)
{
    *covered = true;
    for (uint64_t done = 0; done < range.size;) {
        struct region piece =
            regions_piece((struct regions *)source, range.size - done, range.offset + done);
        bool has_sums = true;
        if (piece.source)
            TRY(source_audit(piece.source, (struct extent){piece.offset, piece.size}, &has_sums,
                             err));
        *covered &= has_sums;
        done += piece.size;
    }
    return 0;
}

static void regions_close(struct source *source)
{
    regions_free((struct regions *)source);
}

static const struct source_ops regions_ops = {
    .read = regions_read,
    .lend = regions_lend,
    .check = regions_check,
    .audit = regions_audit,
    .close = regions_close,
};

int regions_new(struct regions **out, struct error *err)
{
    NEW(*out, 1, err);
    source_init(&(*out)->source, &regions_ops, 0);
    return 0;
}

void regions_free(struct regions *regions)
{
    if (!regions)
        return;
    LIST_EACH(struct source *, owned, &regions->owned)
        source_close(*owned);
    bytes_free(&regions->owned);
    bytes_free(&regions->list);
    arena_free(&regions->arena);
    free(regions);
}

static int add(struct regions *regions, struct region region, struct error *err)
{
    region.start = regions->source.size;
    if (!range_fits(region.start, region.size, INT64_MAX))
        return fail(err, EFBIG, "the file would be larger than 8 EiB");
    if (region.size)
        LIST_ADD(&regions->list, region);
    TRY(bytes_check(&regions->list, err));
    regions->source.size += region.size;
    return 0;
}

int regions_add_bytes(struct regions *regions, struct span data, struct error *err)
{
    const uint8_t *copy = arena_copy(&regions->arena, data);
    return copy ? regions_borrow_bytes(regions, span_at(copy, data.size), err) : fail_memory(err);
}

int regions_borrow_bytes(struct regions *regions, struct span data, struct error *err)
{
    return add(regions, (struct region){.size = data.size, .data = data.data}, err);
}

int regions_add_slice(struct regions *regions, struct slice slice, struct error *err)
{
    return add(regions,
               (struct region){.size = slice.size, .source = slice.source, .offset = slice.offset},
               err);
}

int regions_add_slices(struct regions *regions, const struct bytes *slices, struct error *err)
{
    LIST_EACH(const struct slice, slice, slices)
        TRY(regions_add_slice(regions, *slice, err));
    return 0;
}

int regions_own(struct regions *regions, struct source *source, struct error *err)
{
    LIST_ADD(&regions->owned, source);
    if (regions->owned.failed)
        source_close(source);
    return bytes_check(&regions->owned, err);
}

int regions_add_whole(struct regions *regions, struct source *source, struct error *err)
{
    TRY(regions_own(regions, source, err));
    return regions_add_slice(regions, (struct slice){source, 0, source->size}, err);
}
