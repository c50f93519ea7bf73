#include "codec/integrity/members.h"

#include "codec/base/parallel.h"
#include "codec/base/sort.h"
#include "codec/integrity/coarse.h"
#include "codec/integrity/layer.h"

struct member {
    struct extent place;
    struct span name;
    uint32_t crc;
    struct verdict verdict;
};

struct roster {
    struct bytes list; /* struct member, in order. */
    struct arena names;
    char label[100];
};

/* The members that a range touches. */
struct touched {
    struct source *zip;
    struct member *first;
    size_t count;
};

static struct touched touched_by(struct source *source, struct extent range)
{
    const struct roster *roster = layer_sums(source);
    struct member *all = LIST_ITEMS(struct member, &roster->list);
    size_t count = LIST_COUNT(struct member, &roster->list);
    size_t first = count_up_to(all, count, sizeof *all, range.offset);
    size_t end = count_up_to(all, count, sizeof *all, range.offset + range.size - 1);
    if (first && range.offset - all[first - 1].place.offset < all[first - 1].place.size)
        first--;
    return first < end ? (struct touched){source, all + first, end - first} : (struct touched){0};
}

static int check_member(void *context, size_t number, struct error *err)
{
    const struct touched *touched = context;
    struct member *member = touched->first + number;
    const struct roster *roster = layer_sums(touched->zip);
    struct slice data = {touched->zip->bare, member->place.offset, member->place.size};
    if (verdict_reach(&member->verdict, data, test_crc32, &member->crc, err) == 0)
        return 0;
    return fail_within(err, "%.*s (%" PRIu64 " bytes at offset %" PRIu64 " of %s)",
                       SPAN_FORMAT(member->name), data.size, data.offset, roster->label);
}

static int check_range(struct source *source, struct extent range, struct error *err)
{
    struct touched touched = touched_by(source, range);
    for (size_t number = 0; number < touched.count; number++)
        TRY(check_member(&touched, number, err));
    return 0;
}

static int members_lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                        struct error *err)
{
    TRY(check_range(source, (struct extent){offset, size}, err));
    return source_lend(source->bare, size, offset, loan, err);
}

static int members_read(struct source *source, void *out, size_t size, uint64_t offset,
                        struct error *err)
{
    TRY(check_range(source, (struct extent){offset, size}, err));
    return source_finish_read(source->bare, &(struct loan){0}, out, size, offset, err);
}

static int members_audit(struct source *source, struct extent range, bool *covered,
                         struct error *err)
{
    struct touched touched = touched_by(source, range);
    if (!touched.count)
        return 0;
    struct extent place = touched.first->place;
    *covered = range.offset >= place.offset &&
               range_fits(range.offset - place.offset, range.size, place.size);
    return parallel_for(touched.count, processor_count(), check_member, &touched, err);
}

static void roster_free(void *sums)
{
    struct roster *roster = sums;
    bytes_free(&roster->list);
    arena_free(&roster->names);
}

static const struct source_ops members_ops = {
    LAYER_OPS,
    .read = members_read,
    .lend = members_lend,
    .audit = members_audit,
};

int members_new(struct source *bare, struct span label, struct source **out, struct error *err)
{
    TRY(layer_new(bare, &members_ops, sizeof(struct roster), roster_free, out, err));
    struct roster *roster = layer_sums(*out);
    text_printable(roster->label, sizeof roster->label, label);
    return 0;
}

int members_add(struct source *source, struct span name, struct extent place, uint32_t crc,
                struct error *err)
{
    struct roster *roster = layer_sums(source);
    struct member member = {place, {arena_copy(&roster->names, name), name.size}, .crc = crc};
    if (!member.name.data)
        return fail_memory(err);
    LIST_ADD(&roster->list, member);
    return bytes_check(&roster->list, err);
}

bool source_checks_members(const struct source *source)
{
    return source->ops == &members_ops;
}
