#include "codec/source/gaps.h"

#include "codec/base/sort.h"

/* None touches another. */
struct gap {
    uint64_t start, end;
    uint64_t packed; /* Of both. */
};

void gaps_init(struct gaps *gaps)
{
    *gaps = (struct gaps){0};
    pthread_mutex_init(&gaps->mutex, NULL);
}

void gaps_free(struct gaps *gaps)
{
    bytes_free(&gaps->list);
}

static void append(struct bytes *list, struct extent range)
{
    size_t count = LIST_COUNT(struct gap, list);
    struct gap *last = count ? LIST_ITEMS(struct gap, list) + count - 1 : NULL;
    struct gap gap = {range.offset, range.offset + range.size,
                      last ? last->packed + range.offset - last->end : range.offset};
    if (last && gap.start <= last->end)
        last->end = max_u64(last->end, gap.end);
    else
        LIST_ADD(list, gap);
}

int gaps_add(struct gaps *gaps, const struct extent *ranges, size_t count, gap_fitter *fit,
             struct source *source, struct error *err)
{
    AUTO_BYTES struct bytes merged = {0};
    LOCK(&gaps->mutex);
    const struct gap *old = LIST_ITEMS(struct gap, &gaps->list);
    size_t old_count = LIST_COUNT(struct gap, &gaps->list);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        struct extent range = fit(source, ranges[i]);
        for (; range.size && kept < old_count && old[kept].start <= range.offset; kept++)
            append(&merged, extent_between(old[kept].start, old[kept].end));
        if (range.size)
            append(&merged, range);
    }
    for (; kept < old_count; kept++)
        append(&merged, extent_between(old[kept].start, old[kept].end));
    TRY(bytes_check(&merged, err));
    struct bytes former = gaps->list;
    gaps->list = merged;
    merged = former;
    LIST_EACH(const struct gap, gap, &gaps->list)
        gaps->total = gap->end - gap->packed;
    return 0;
}

/* The last gap that starts at or before an offset, and the start of the next. */
struct surroundings {
    struct gap before;
    uint64_t next;
};

static struct surroundings around(struct gaps *gaps, uint64_t offset, bool is_packed)
{
    struct surroundings found = {.next = UINT64_MAX};
    if (!gaps->total)
        return found;
    LOCK(&gaps->mutex);
    const struct gap *all = LIST_ITEMS(struct gap, &gaps->list);
    size_t count = LIST_COUNT(struct gap, &gaps->list);
    size_t passed = count_up_to(is_packed ? &all->packed : &all->start, count, sizeof *all, offset);
    if (passed)
        found.before = all[passed - 1];
    if (passed < count)
        found.next = all[passed].start;
    return found;
}

struct extent gaps_cut(struct gaps *gaps, struct extent range, uint64_t offset)
{
    struct surroundings near = around(gaps, offset, false);
    bool inside = offset < near.before.end;
    return extent_between(max_u64(range.offset, inside ? near.before.start : near.before.end),
                          min_u64(range.offset + range.size, inside ? near.before.end : near.next));
}

bool gaps_have(struct gaps *gaps, uint64_t offset)
{
    return offset < around(gaps, offset, false).before.end;
}

uint64_t gaps_pack(struct gaps *gaps, uint64_t offset)
{
    struct gap before = around(gaps, offset, false).before;
    return before.packed + max_u64(offset, before.end) - before.end;
}

uint64_t gaps_unpack(struct gaps *gaps, uint64_t packed)
{
    struct gap before = around(gaps, packed, true).before;
    return before.end + packed - before.packed;
}
