/* Which data path a file takes. */
#include <sys/syscall.h>

#include "fs/fuse/data_path.h"

/* A smaller file is read in one request, which costs less than setting up anything better. */
#define SMALL_FILE (128 * KIB)
#define SYS_CACHESTAT 451 /* Linux 6.5; the same number on every architecture. */

struct candidate {
    uint64_t inode;
    struct content *content;
    const struct region *range; /* Its largest of the source, or NULL. */
    bool computed;              /* Part of it is. */
    bool cached;                /* That range is in the page cache. */
};

static void survey(const struct source *source, struct candidate *file)
{
    LIST_EACH(const struct region, region, &file->content->regions->list) {
        if (region->source != source)
            file->computed |= region->source != NULL;
        else if (!file->range || region->size > file->range->size)
            file->range = region;
    }
}

/* Judges by a sample at its start. Where the kernel will not tell, the answer is no. */
static bool is_cached(const struct source *source, const struct region *range)
{
    uint64_t sample[2] = {range->offset, min_u64(range->size, 256 * MIB)};
    uint64_t counts[5] = {0};
    return source->fd >= 0 && syscall(SYS_CACHESTAT, source->fd, sample, counts, 0) == 0 &&
           counts[0] * (uint64_t)getpagesize() >= sample[1] - sample[1] / 8;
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
    TRY(extents_open(paths->extents, file->inode, file->content->regions, file->cached, &fd, err));
    if (fd < 0 || hand_over(paths, fd, PATH_EXTENTS, route, err) == 0)
        return 0;
    extents_release(paths->extents, file->inode);
    return -1;
}

static int try_cache_file(struct data_paths *paths, const struct candidate *file,
                          struct route *route, struct error *err)
{
    const struct region *range = file->range;
    if (!paths->source->ops->open_range || paths->forced == PATH_RELAY ||
        range->size != file->content->regions->source.size)
        return 0;
    int fd = paths->source->ops->open_range(paths->source, range->size, range->offset);
    if (fd < 0 || hand_over(paths, fd, PATH_PASSTHROUGH, route, err) == 0)
        return 0;
    return err->code == ELOOP ? 0 : -1; /* The cache is on overlayfs, as in most containers. */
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
    if (file->range && !file->computed && !(paths->relay && relay_has(paths->relay, file->inode)))
        result = (paths->extents ? try_extents : try_cache_file)(paths, file, route, err);
    if (paths->relay && !route->backing_id)
        TRY(try_relay(paths, file, route, result ? &later : err));
    return result;
}

int data_paths_choose(struct data_paths *paths, uint64_t inode, struct content *content,
                      bool through_us, struct route *route, struct error *err)
{
    struct candidate file = {.inode = inode, .content = content};
    survey(paths->source, &file);
    *route = (struct route){file.range && !paths->decoded ? PATH_SPLICE : PATH_MEMORY, 0};
    if ((!file.range && !file.computed) ||
        (paths->forced == PATH_AUTO && content->regions->source.size < SMALL_FILE))
        return 0;
    file.cached = file.range && is_cached(paths->source, file.range);
    if (file.range && paths->direct && (paths->forced == PATH_DIRECT || !file.cached))
        route->path = PATH_DIRECT;
    return through_us || !paths->passthrough.wanted ? 0 : pass_through(paths, &file, route, err);
}

void data_paths_release(struct data_paths *paths, uint64_t inode, const struct route *route)
{
    if (route->backing_id)
        passthrough_unregister(&paths->passthrough, route->backing_id);
    if (route->path == PATH_EXTENTS)
        extents_release(paths->extents, inode);
}
