#include "net/place/bundle.h"

#include "codec/base/sort.h"
#include "codec/cache/cached.h"
#include "codec/integrity/coarse.h"
#include "net/http/range.h"

#define HEADER_ALLOWANCE (512 * KIB)

struct member {
    uint64_t start;
    struct route *route;
    struct version version;
};

/* The files end to end, as the server has them. */
struct origin {
    struct source source;
    struct target *target;
    struct bytes members; /* Those that are not empty. */
};

struct bundle {
    struct source *cached;
    struct origin *origin; /* It belongs to that. NULL offline. */
};

struct bundled {
    struct source source;
    struct slice slice;
    struct short_text identity;
    atomic_bool settled;
    _Atomic uint64_t asked; /* By small reads, until then. */
    char sha256[sizeof((struct remote_file *)0)->sha256];
    struct verdict verdict;
    atomic_bool is_shunned; /* In part. */
};

void remote_file_free(struct remote_file *file)
{
    bytes_free(&file->address);
    bytes_free(&file->label);
}

/* The cache asks for no range that goes past the end of a part. */
static int origin_fetch(struct source *source, struct landing *landing, uint64_t offset,
                        struct error *err)
{
    const struct bytes *list = &((struct origin *)source)->members;
    struct member *members = LIST_ITEMS(struct member, list);
    struct member *member =
        &members[count_up_to(members, LIST_COUNT(struct member, list), sizeof *members, offset) -
                 1];
    return range_fetch(member->route, &member->version, landing, offset - member->start, err);
}

static int origin_describe(struct source *source, json_t *status, struct error *err)
{
    return retry_describe(&((struct origin *)source)->target->retry, status, err);
}

static void origin_close(struct source *source)
{
    struct origin *origin = (struct origin *)source;
    LIST_EACH(struct member, member, &origin->members) {
        route_close(member->route);
        free(member->route);
    }
    bytes_free(&origin->members);
    target_close(origin->target);
    free(origin);
}

static const struct source_ops origin_ops = {
    .fetch = origin_fetch,
    .describe = origin_describe,
    .close = origin_close,
};

static int origin_add(struct origin *origin, const struct remote_file *file, struct error *err)
{
    AUTO(free) struct route *route = NULL;
    NEW(route, 1, err);
    struct member *member = bytes_grow(&origin->members, sizeof *member);
    if (!member)
        return fail_memory(err);
    *member = (struct member){origin->source.size, TAKE(route), file->version};
    origin->source.size += file->version.size;
    member->route->in_haste = true; /* The first read is of a header, for which a mount waits. */
    return route_open(member->route, origin->target, (const char *)file->address.data, err);
}

int bundle_new(struct target *target, const struct open_options *options, struct bundle **out,
               struct error *err)
{
    NEW(*out, 1, err);
    struct bundle *bundle = *out;
    if (target) {
        NEW(bundle->origin, 1, err);
        source_init(bundle->cached = &bundle->origin->source, &origin_ops, 0);
        bundle->origin->source.concurrency = MAX_CONNECTIONS;
        bundle->origin->source.overread = HTTP_OVERREAD;
        bundle->origin->target = target_share(target);
    }
    TRY(cached_wrap(&bundle->cached, &options->cache, options->timeout_ms, err));
    cached_use_blocks(bundle->cached);
    return 0;
}

void bundle_close(struct bundle *bundle)
{
    source_close(bundle->cached);
    free(bundle);
}

/* The tiniest reads never count, as an archive has one for each of its members. */
static bool is_of_header(struct bundled *file, size_t size)
{
    return !file->settled && size < SMALL_READ &&
           (size < SECTOR || atomic_fetch_add(&file->asked, size) < HEADER_ALLOWANCE);
}

static int bundled_lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                        struct error *err)
{
    struct bundled *file = (struct bundled *)source;
    if (is_of_header(file, size))
        return 0;
    return source_lend(file->slice.source, size, file->slice.offset + offset, loan, err);
}

static int bundled_read(struct source *source, void *out, size_t size, uint64_t offset,
                        struct error *err)
{
    struct slice slice = bundled_slice(source);
    return cached_read_pages(slice.source, out, size, slice.offset + offset, err);
}

static int bundled_shun(struct source *source, const struct extent *ranges, size_t count,
                        struct error *err)
{
    struct slice slice = bundled_slice(source);
    AUTO(free) struct extent *moved = NULL;
    NEW_RAW(moved, count, err);
    ((struct bundled *)source)->is_shunned |= count > 0;
    for (size_t i = 0; i < count; i++)
        moved[i] = (struct extent){slice.offset + ranges[i].offset, ranges[i].size};
    return source_shun(slice.source, moved, count, err);
}

static bool bundled_forget(struct source *source, struct extent range)
{
    struct slice slice = bundled_slice(source);
    return source_forget(slice.source, (struct extent){slice.offset + range.offset, range.size});
}

static int bundled_audit(struct source *source, struct extent range, bool *covered,
                         struct error *err)
{
    struct bundled *file = (struct bundled *)source;
    (void)range;
    *covered = *file->sha256 && !file->is_shunned;
    if (*covered && verdict_reach(&file->verdict, file->slice, test_sha256, file->sha256, err) != 0)
        return fail_within(err, "the file with the SHA-256 %s", file->sha256);
    return 0;
}

static int bundled_describe(struct source *source, json_t *status, struct error *err)
{
    return source_describe(bundled_slice(source).source, status, err);
}

static void bundled_close(struct source *source)
{
    source_close(bundled_slice(source).source);
    free(source);
}

static const struct source_ops bundled_ops = {
    .read = bundled_read,
    .lend = bundled_lend,
    .backing = backing_in_cache,
    .shun = bundled_shun,
    .forget = bundled_forget,
    .audit = bundled_audit,
    .describe = bundled_describe,
    .close = bundled_close,
};

int bundle_add(struct bundle *bundle, const struct remote_file *file, struct source **out,
               struct error *err)
{
    struct slice slice = {bundle->cached, bundle->cached->size, file->version.size};
    struct bundled *bundled;
    REQUIRE(range_fits(slice.offset, slice.size, MAX_SOURCE_SIZE), err,
            "the files add up to an absurd size");
    if (bundle->origin && slice.size)
        TRY(origin_add(bundle->origin, file, err));
    TRY(cached_add_part(bundle->cached, slice.size, span_of(file->identity.text),
                        (const char *)file->label.data, err));
    NEW(bundled, 1, err);
    source_init(*out = &bundled->source, &bundled_ops, slice.size);
    bundled->source.concurrency = source_share(slice.source)->concurrency;
    bundled->source.overread = slice.source->overread;
    bundled->slice = slice;
    bundled->identity = file->identity;
    memcpy(bundled->sha256, file->sha256, sizeof file->sha256);
    return 0;
}

struct short_text bundled_identity(const struct source *file)
{
    return ((const struct bundled *)file)->identity;
}

struct slice bundled_slice(const struct source *file)
{
    return ((const struct bundled *)file)->slice;
}

void bundled_settle(struct source *file)
{
    ((struct bundled *)file)->settled = true;
}
