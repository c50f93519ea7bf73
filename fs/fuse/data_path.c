/* Which data paths work for a mount. */
#include "fs/fuse/data_path.h"

#include "codec/base/parallel.h"
#include "codec/source/direct.h"
#include "fs/system/readahead.h"

const char *data_path_name(enum data_path path)
{
    static const char *const names[PATH_COUNT] = {"auto",   "extents",     "relay", "direct",
                                                  "splice", "passthrough", "memory"};
    return names[path];
}

/* A page fault reads this much around it, so more than twice the disk's wastes I/O on sparse
 * access.
 */
static uint64_t erofs_readahead(const struct source *source, const struct path_options *options)
{
    if (options->readahead != NOT_SET)
        return options->readahead;
    return max_u64(2 * readahead_of_disk(source->fd), MIB);
}

/* Requests in flight are what spreads decoding over the cores. A remote source has its own
 * prefetch, which knows a sequence from a page fault. */
static uint64_t fuse_readahead(const struct source *source, const struct path_options *options)
{
    if (options->readahead != NOT_SET)
        return options->readahead;
    return source->fd < 0 ? MIB : max_u64(2 * MIB, processor_count() * MIB / 2);
}

/* Fails unless the source is a plain local file of a fixed size. */
static int check_plain(const struct catalog *catalog, struct error *err)
{
    if (catalog->source->ops->open_range || catalog->format == FORMAT_REMOTE)
        return fail(err, EOPNOTSUPP, "the source is remote");
    if (catalog->feed)
        return fail(err, EOPNOTSUPP, "the source can grow");
    return catalog->source->fd < 0 ? fail(err, EOPNOTSUPP, "the source is compressed") : 0;
}

static enum data_path best_of(const struct data_paths *paths)
{
    if (paths->extents || paths->relay)
        return paths->extents ? PATH_EXTENTS : PATH_RELAY;
    if (paths->passthrough.wanted || paths->direct)
        return paths->direct ? PATH_DIRECT : PATH_PASSTHROUGH;
    return paths->decoded ? PATH_MEMORY : PATH_SPLICE;
}

/* Only a container keeps its buffers on pages. If extents fail it, the relay still stands. */
static int probe_erofs(struct data_paths *paths, const struct catalog *catalog, bool plain,
                       uint64_t readahead, struct relay_reader reader, struct error *err)
{
    TRY(images_probe(err));
    TRY(relay_new(reader, readahead, &paths->relay, err));
    if (plain && catalog->format == FORMAT_CONTAINER && paths->forced != PATH_RELAY)
        TRY(extents_new(paths->source, readahead, &paths->extents, err));
    return 0;
}

static int refuse_forced(const struct data_paths *paths, const struct error *cause,
                         struct error *err)
{
    *err = *cause;
    return fail_within(err, "io=%s cannot work here", data_path_name(paths->forced));
}

int data_paths_probe(struct data_paths *paths, const struct catalog *catalog,
                     const struct path_options *options, struct relay_reader reader,
                     struct error *err)
{
    struct source *source = paths->source = catalog->source;
    enum data_path forced = paths->forced = options->forced;
    struct error problem;
    bool plain = check_plain(catalog, &problem) == 0;
    paths->decoded = source->fd < 0 && !source->ops->open_range && !catalog->feed;
    paths->readahead = fuse_readahead(source, options);
    if (forced == PATH_SPLICE ? paths->decoded
                              : !plain && forced != PATH_AUTO && forced != PATH_RELAY)
        return refuse_forced(paths, &problem, err);
    if (plain && forced != PATH_SPLICE && direct_source_open(source, &paths->direct, &problem) &&
        forced == PATH_DIRECT)
        return refuse_forced(paths, &problem, err);

    if (forced != PATH_DIRECT && forced != PATH_SPLICE) {
        if (probe_erofs(paths, catalog, plain, erofs_readahead(source, options), reader, &problem))
            paths->reason = problem;
        if (paths->reason.code && forced != PATH_AUTO)
            return refuse_forced(paths, &problem, err);
        paths->passthrough.wanted = paths->relay || source->ops->open_range;
    }
    paths->best = best_of(paths);
    if (forced != PATH_AUTO && paths->best == forced && forced != PATH_EXTENTS)
        error_set(&paths->reason, EPERM, "chosen with io=%s", data_path_name(forced));
    return 0;
}

/* A backing file of -1 is EBADF only once the kernel has found nothing else to object to. */
static int try_passthrough(struct data_paths *paths, struct error *err)
{
    AUTO(close) int sample = -1;
    int id;
    if (paths->relay)
        TRY(relay_open_sample(paths->relay, &sample, err));
    if (passthrough_register(&paths->passthrough, sample, &id, err) != 0)
        return err->code == EBADF ? 0 : -1;
    passthrough_unregister(&paths->passthrough, id);
    return 0;
}

static void free_erofs(struct data_paths *paths)
{
    relay_free(paths->relay);
    paths->relay = NULL;
    extents_free(TAKE(paths->extents));
}

int data_paths_confirm(struct data_paths *paths, struct error *err)
{
    struct error problem;
    if (!paths->passthrough.wanted || try_passthrough(paths, &problem) == 0)
        return 0;
    if (paths->forced != PATH_AUTO)
        return refuse_forced(paths, &problem, err);
    if (paths->relay) /* Otherwise there is an earlier cause. */
        paths->reason = problem;
    free_erofs(paths);
    paths->passthrough.wanted = false;
    paths->best = best_of(paths);
    return 0;
}

void data_paths_free(struct data_paths *paths)
{
    free_erofs(paths);
    source_close(paths->direct);
}

int data_paths_describe(struct data_paths *paths, json_t *status, struct error *err)
{
    uint64_t readahead = paths->extents ? extents_readahead(paths->extents)
                         : paths->relay ? relay_readahead(paths->relay)
                                        : paths->readahead;
    TRY(json_put(status, "data_path", json_string(data_path_name(paths->best)), err));
    TRY(json_put(status, "data_path_reason",
                 paths->reason.code ? json_string(paths->reason.text) : json_null(), err));
    TRY(json_put(status, "readahead", json_from_u64(readahead), err));
    TRY(json_put(status, "opens", json_object(), err));
    for (enum data_path path = PATH_EXTENTS; path < PATH_COUNT; path++)
        TRY(json_put(json_object_get(status, "opens"), data_path_name(path),
                     json_from_u64(paths->opens[path]), err));
    return 0;
}
