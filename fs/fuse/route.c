/* Which data path a file takes. */
#include <sys/syscall.h>

#include "codec/integrity/members.h"
#include "fs/fuse/data_path.h"

/* A smaller file is read in one request, which costs less than setting up anything better. */
#define SMALL_FILE (128 * KIB)
/* An item that is handed on is read once, from a spool that is still in memory. Up to this size, a
 * second cached copy of it costs more than it saves. */
#define HANDED_ON (16 * MIB)
#define SYS_CACHESTAT 451 /* Linux 6.5; the same number on every architecture. */

struct candidate {
    uint64_t inode;
    struct content *content;
    const struct region *range; /* Its largest that is stored, or NULL. */
    bool computed;              /* Part of it is. */
    bool mixed;                 /* Its stored ranges are of several sources. */
    bool cached;                /* That range is in the page cache. */
};

static bool has_backing(struct source *source)
{
    return source_backing(source).kind != BACKING_NONE;
}

static void survey(const struct data_paths *paths, struct candidate *file)
{
    LIST_EACH(const struct region, region, &file->content->regions->list) {
        if (!region->source)
            continue;
        if (region->source != paths->source && !has_backing(region->source)) {
            file->computed = true;
            continue;
        }
        file->mixed |= file->range && file->range->source != region->source;
        if (!file->range || region->size > file->range->size)
            file->range = region;
    }
}

/* Judges by a sample at its start. Where the kernel will not tell, the answer is no. */
static bool is_cached(const struct region *range)
{
    struct {
        uint64_t offset, size;
    } sample = {range->offset, min_u64(range->size, 256 * MIB)};
    struct {
        uint64_t cached, dirty, writeback, evicted, recently_evicted;
    } pages = {0};
    int fd = source_file(range->source);
    return fd >= 0 && syscall(SYS_CACHESTAT, fd, &sample, &pages, 0) == 0 &&
           pages.cached * (uint64_t)getpagesize() >= sample.size - sample.size / 8;
}

static int hand_over(struct data_paths *paths, int backing, enum data_path path,
                     struct route *route, struct error *err)
{
    AUTO(close) int fd = backing;
    TRY(passthrough_register(&paths->passthrough, fd, &route->backing_id, err));
    route->path = path;
    return 0;
}

/* These leave the route as it is if the file does not suit them. */

static int try_extents(struct data_paths *paths, const struct candidate *file, struct route *route,
                       struct error *err)
{
    int fd;
    struct extents_file wanted = {file->inode, file->content->regions, file->range->source,
                                  file->cached};
    TRY(extents_open(paths->extents, &wanted, &fd, &route->guarded, err));
    if (fd < 0 || hand_over(paths, fd, PATH_EXTENTS, route, err) == 0)
        return 0;
    guard_leave(route->guarded, file->inode);
    return -1;
}

static int try_relay(struct data_paths *paths, const struct candidate *file, struct route *route,
                     struct error *err)
{
    int fd;
    struct relay_file relayed = {file->inode, file->content, file->computed,
                                 route->path == PATH_DIRECT};
    TRY(relay_open(paths->relay, &relayed, &fd, err));
    return hand_over(paths, fd, PATH_RELAY, route, err);
}

/* A file that has been relayed stays so, since that is where its pages are cached. */
static int pass_through(struct data_paths *paths, const struct candidate *file, struct route *route,
                        struct error *err)
{
    struct error later;
    int result = 0;
    if (paths->extents && file->range && !file->computed && !file->mixed &&
        !source_checks_members(file->range->source) &&
        !(paths->relay && relay_has(paths->relay, file->inode)))
        result = try_extents(paths, file, route, err);
    if (paths->relay && !route->backing_id)
        TRY(try_relay(paths, file, route, result ? &later : err));
    return result;
}

struct source *data_paths_bypass(const struct data_paths *paths, struct source *source)
{
    struct source *direct;
    struct error ignored;
    return paths->direct && source_file(source) >= 0 &&
                   direct_source(paths->direct, source, &direct, &ignored) == 0
               ? direct
               : source;
}

int data_paths_choose(struct data_paths *paths, uint64_t inode, struct content *content,
                      bool through_us, struct route *route, struct error *err)
{
    struct candidate file = {.inode = inode, .content = content};
    survey(paths, &file);
    *route =
        (struct route){file.range && !paths->decoded ? PATH_SPLICE : PATH_MEMORY, .backing_id = 0};
    if ((!file.range && !file.computed) ||
        (paths->forced == PATH_AUTO && content->regions->source.size < SMALL_FILE))
        return 0;
    route->uncached = paths->passthrough.maps_uncached && !file.computed &&
                      content->regions->source.size <= HANDED_ON;
    if (route->uncached)
        return 0;
    /* A zip's member is read twice, first for its CRC, which the page cache makes cheap. */
    file.cached =
        file.range && (source_checks_members(file.range->source) || is_cached(file.range));
    if (file.range && (paths->forced == PATH_DIRECT || !file.cached) &&
        data_paths_bypass(paths, file.range->source) != file.range->source)
        route->path = PATH_DIRECT;
    return through_us || !paths->passthrough.wanted ? 0 : pass_through(paths, &file, route, err);
}

void data_paths_release(struct data_paths *paths, uint64_t inode, const struct route *route)
{
    if (route->backing_id)
        passthrough_unregister(&paths->passthrough, route->backing_id);
    if (route->path == PATH_EXTENTS)
        guard_leave(route->guarded, inode);
}
