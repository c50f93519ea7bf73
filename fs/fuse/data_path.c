#include "fs/fuse/data_path.h"

#include <sys/syscall.h>

#include "codec/source/direct.h"

/* A smaller file is read in one request, which costs less than setting up anything better. */
#define SMALL_FILE (128 * KIB)
#define SYS_CACHESTAT 451 /* Linux 6.5; the same number on every architecture. */

const char *data_path_name(enum data_path path)
{
    static const char *const names[PATH_COUNT] = {"auto",   "extents",     "direct",
                                                  "splice", "passthrough", "memory"};
    return names[path];
}

static bool allowed(const struct data_paths *paths, enum data_path path)
{
    return paths->forced == PATH_AUTO || paths->forced == path;
}

static int refuse_forced(const struct data_paths *paths, struct error *err)
{
    *err = paths->reason;
    return fail_within(err, "io=%s cannot work here", data_path_name(paths->forced));
}

static void probe_extents(struct data_paths *paths, const struct catalog *catalog,
                          const char *folder)
{
    unsigned forms;
    if (extents_new(paths->source, folder, &paths->extents, &forms, &paths->reason) != 0)
        return;
    bool enough = forms & EROFS_BYTES || catalog->format == FORMAT_CONTAINER;
    if (enough) {
        paths->reason.code = 0;
        paths->best = PATH_EXTENTS;
    } else {
        extents_free(TAKE(paths->extents));
    }
}

static void probe_local(struct data_paths *paths, const struct catalog *catalog, const char *folder)
{
    struct error problem;
    if (allowed(paths, PATH_DIRECT) &&
        direct_source_open(paths->source, &paths->direct, &problem) == 0)
        paths->best = PATH_DIRECT;
    else if (paths->forced == PATH_DIRECT)
        paths->reason = problem;
    if (allowed(paths, PATH_EXTENTS) && paths->source->size)
        probe_extents(paths, catalog, folder);
    if (paths->forced == PATH_AUTO && paths->best == PATH_SPLICE && paths->reason.code)
        error_prefix(&paths->reason, "%s; and", problem.text);
}

int data_paths_probe(struct data_paths *paths, const struct catalog *catalog, enum data_path forced,
                     const char *folder, struct error *err)
{
    struct source *source = paths->source = catalog->source;
    paths->forced = forced;
    paths->best = PATH_SPLICE;
    if (source->ops->open_range) {
        paths->best = forced == PATH_SPLICE ? PATH_SPLICE : PATH_PASSTHROUGH;
        error_set(&paths->reason, EOPNOTSUPP, "the source is remote");
    } else if (catalog->feed) {
        error_set(&paths->reason, EOPNOTSUPP, "the source can grow");
    } else if (source->fd < 0) {
        paths->best = PATH_MEMORY;
        error_set(&paths->reason, EOPNOTSUPP, "the source is compressed");
    } else {
        probe_local(paths, catalog, folder);
    }
    paths->passthrough.wanted = paths->best == PATH_EXTENTS || paths->best == PATH_PASSTHROUGH;
    if (forced != PATH_AUTO && paths->best != forced && source->size)
        return refuse_forced(paths, err);
    if (forced != PATH_AUTO)
        error_set(&paths->reason, EPERM, "chosen with io=%s", data_path_name(forced));
    return 0;
}

/* A backing file of -1 is EBADF only once the kernel has found nothing else to object to. */
static int try_passthrough(struct data_paths *paths, struct error *err)
{
    AUTO(close) int sample = -1;
    int id;
    if (paths->extents)
        TRY(extents_open_sample(paths->extents, &sample, err));
    if (passthrough_register(&paths->passthrough, sample, &id, err) != 0)
        return err->code == EBADF ? 0 : -1;
    passthrough_unregister(&paths->passthrough, id);
    return 0;
}

int data_paths_confirm(struct data_paths *paths, struct error *err)
{
    if (!paths->passthrough.wanted)
        return 0;
    if (try_passthrough(paths, &paths->reason) == 0) {
        paths->reason.code = 0;
        return 0;
    }
    extents_free(TAKE(paths->extents));
    paths->best = paths->direct ? PATH_DIRECT : PATH_SPLICE;
    return paths->forced == PATH_AUTO ? 0 : refuse_forced(paths, err);
}

void data_paths_free(struct data_paths *paths)
{
    extents_free(paths->extents);
    source_close(paths->direct);
}

int data_paths_describe(struct data_paths *paths, json_t *status, struct error *err)
{
    TRY(json_put(status, "data_path", json_string(data_path_name(paths->best)), err));
    TRY(json_put(status, "data_path_reason",
                 paths->reason.code ? json_string(paths->reason.text) : json_null(), err));
    TRY(json_put(status, "opens", json_object(), err));
    for (enum data_path path = PATH_EXTENTS; path < PATH_COUNT; path++)
        TRY(json_put(json_object_get(status, "opens"), data_path_name(path),
                     json_from_u64(paths->opens[path]), err));
    return 0;
}

/* Judges by a sample at its start. Where the kernel will not tell, the answer is no. */
static bool is_cached(const struct source *source, const struct region *range)
{
    uint64_t sample[2] = {range->offset, min_u64(range->size, 256 * MIB)};
    uint64_t counts[5] = {0};
    return syscall(SYS_CACHESTAT, source->fd, sample, counts, 0) == 0 &&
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

int data_paths_choose(struct data_paths *paths, uint64_t inode, struct regions *file,
                      struct route *route, struct error *err)
{
    struct source *source = paths->source;
    const struct region *range = NULL; /* The largest of the source. */
    bool computed = false;
    int fd;
    LIST_EACH(const struct region, region, &file->list) {
        if (!region->source)
            continue;
        if (region->source != source)
            computed = true;
        else if (!range || region->size > range->size)
            range = region;
    }
    *route = (struct route){range && paths->best != PATH_MEMORY ? PATH_SPLICE : PATH_MEMORY, 0};
    if (!range || (paths->forced == PATH_AUTO && file->source.size < SMALL_FILE))
        return 0;
    bool cached = source->fd >= 0 && is_cached(source, range);
    if (paths->direct && (paths->forced == PATH_DIRECT || !cached))
        route->path = PATH_DIRECT;

    if (paths->extents && !computed)
        return extents_open(paths->extents, inode, file, cached, &fd, err)
                   ? -1
                   : hand_over(paths, fd, PATH_EXTENTS, route, err);
    if (paths->best == PATH_PASSTHROUGH && range->size == file->source.size &&
        (fd = source->ops->open_range(source, range->size, range->offset)) >= 0)
        return hand_over(paths, fd, PATH_PASSTHROUGH, route, err);
    return 0;
}
