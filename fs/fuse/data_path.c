/* Which data paths work for a mount. */
#include "fs/fuse/data_path.h"

#include "codec/base/parallel.h"
#include "codec/integrity/members.h"
#include "codec/source/writers.h"
#include "fs/system/readahead.h"

const char *data_path_name(enum data_path path)
{
    static const char *const names[PATH_COUNT] = {"auto",   "extents", "relay",
                                                  "direct", "splice",  "memory"};
    return names[path];
}

/* What the paths are probed with. The files of a folder are taken to be alike. */
struct sample {
    struct source *source; /* The one source, or the largest; NULL for a directory. */
    int fd;                /* A file on the same disk, or -1. */
    bool is_cache;
    bool is_plain; /* A local file of a fixed size. */
};

static struct sample take_sample(const struct volume *volume, int folder)
{
    struct source *largest = volume->source;
    for (uint32_t number = 1; !volume->source && number < volume_source_count(volume); number++) {
        struct source *source = volume_source(volume, number);
        if (source && source_file(source) >= 0 && (!largest || source->size > largest->size))
            largest = source;
    }
    struct backing backing =
        largest ? source_backing(largest) : (struct backing){BACKING_ORIGINAL, folder};
    return (struct sample){largest, backing.fd, backing.kind == BACKING_CACHE, false};
}

struct readaheads {
    uint64_t extents, fuse;
    struct relay_readahead relay;
};

/* A page fault reads this much around it, so more wastes I/O on sparse access; sequential readers
 * have our own prefetch. But requests in flight are what spreads decoding over the cores. */
static struct readaheads choose_readaheads(const struct volume *volume, int fd, uint64_t given)
{
    uint64_t disk = max_u64(2 * readahead_of_disk(fd), MIB);
    uint64_t cores = max_u64(2 * MIB, processor_count() * MIB / 2);
    if (given != NOT_SET)
        return (struct readaheads){given, given, {given, given}};
    if (fd < 0)
        return (struct readaheads){0, MIB, {2 * MIB, cores}};
    /* Loaders map a folder's files whole and jump about in them, which suffers from any more. */
    uint64_t extents = volume->source ? disk : disk / 2;
    /* The relay's bytes start inside a page, so each request reads one more. */
    return (struct readaheads){extents, cores, {disk - disk / 16, cores}};
}

/* Fails unless the source is a plain local file of a fixed size. */
static int check_plain(const struct volume *volume, const struct sample *sample, struct error *err)
{
    if (sample->is_cache)
        return fail(err, EOPNOTSUPP,
                    "the source is remote or compressed, and read through the cache");
    if (volume->feed)
        return fail(err, EOPNOTSUPP, "the source can grow");
    return sample->fd < 0 ? fail(err, EOPNOTSUPP, "the source is compressed") : 0;
}

static enum data_path best_of(const struct data_paths *paths)
{
    if (paths->extents || paths->relay)
        return paths->extents ? PATH_EXTENTS : PATH_RELAY;
    if (paths->direct)
        return PATH_DIRECT;
    return paths->decoded ? PATH_MEMORY : PATH_SPLICE;
}

/* A container keeps its buffers on pages, and a whole file starts on one. A stream does neither,
 * and other formats only by chance. */
static bool has_pages(const struct volume *volume)
{
    if (volume->format != FORMAT_FOREIGN)
        return volume->format != FORMAT_STREAM &&
               (!volume->source || volume->source->size >= EROFS_BLOCK);
    for (uint32_t index = 0; index < volume->count; index++) {
        struct slice data = volume_buffer(volume, volume_item(volume, index), 0);
        if (data.size >= EROFS_BLOCK && data.offset % EROFS_BLOCK == 0 &&
            source_file(data.source) >= 0 && !source_checks_members(data.source))
            return true;
    }
    return false;
}

/* If extents fail, the relay still stands. */
static int probe_erofs(struct data_paths *paths, const struct volume *volume,
                       const struct sample *sample, const struct readaheads *readaheads,
                       struct relay_reader reader, struct error *err)
{
    TRY(images_probe(err));
    TRY(relay_new(reader, readaheads->relay, &paths->relay, err));
    if (!sample->is_plain || paths->forced == PATH_RELAY || !has_pages(volume))
        return 0;
    if (!file_is_local(sample->fd))
        return fail(err, EOPNOTSUPP, "the source is on a network or stacked filesystem");
    return extents_new(sample->source, readaheads->extents, &paths->extents, err);
}

static int refuse_forced(const struct data_paths *paths, const struct error *cause,
                         struct error *err)
{
    *err = *cause;
    return fail_within(err, "io=%s cannot work here", data_path_name(paths->forced));
}

/* Sets up the paths on which we answer reads ourselves. Fails if the forced one cannot be had. */
static int probe_own(struct data_paths *paths, const struct volume *volume, struct sample *sample,
                     struct error *err)
{
    struct source *direct;
    sample->is_plain = check_plain(volume, sample, err) == 0;
    paths->decoded = sample->is_cache || (sample->fd < 0 && !volume->feed);
    if (paths->forced == PATH_SPLICE)
        return paths->decoded && !sample->is_cache ? -1 : 0;
    if (!sample->is_plain)
        return paths->forced == PATH_DIRECT || paths->forced == PATH_EXTENTS ? -1 : 0;
    if (direct_new(&paths->direct, err) == 0 &&
        (!sample->source || direct_source(paths->direct, sample->source, &direct, err) == 0))
        return 0;
    direct_free(TAKE(paths->direct));
    return paths->forced == PATH_DIRECT ? -1 : 0;
}

int data_paths_probe(struct data_paths *paths, const struct volume *volume,
                     const struct path_options *options, struct relay_reader reader,
                     struct error *err)
{
    struct sample sample = take_sample(volume, options->folder);
    struct readaheads readaheads = choose_readaheads(volume, sample.fd, options->readahead);
    enum data_path forced = paths->forced = options->forced;
    struct error problem;
    paths->source = volume->source;
    paths->readahead = readaheads.fuse;
    paths->passthrough.maps_uncached = forced == PATH_AUTO && volume->feed && volume->feed->window;
    if (probe_own(paths, volume, &sample, &problem) != 0)
        return refuse_forced(paths, &problem, err);
    if (forced != PATH_AUTO && forced != PATH_EXTENTS) /* Nothing is faster than that. */
        error_set(&paths->reason, EPERM, "chosen with io=%s", data_path_name(forced));
    if (forced != PATH_DIRECT && forced != PATH_SPLICE) {
        if (probe_erofs(paths, volume, &sample, &readaheads, reader, &problem) != 0) {
            if (forced != PATH_AUTO)
                return refuse_forced(paths, &problem, err);
            paths->reason = problem;
        }
        paths->passthrough.wanted = paths->relay;
    }
    paths->best = best_of(paths);
    return 0;
}

static int try_passthrough(struct data_paths *paths, struct error *err)
{
    AUTO(close) int sample = -1;
    int id;
    TRY(relay_open_sample(paths->relay, &sample, err));
    TRY(passthrough_register(&paths->passthrough, sample, &id, err));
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
    paths->reason = problem;
    free_erofs(paths);
    paths->passthrough.wanted = false;
    paths->best = best_of(paths);
    return 0;
}

int data_paths_forget(struct data_paths *paths, struct key_filter gone, struct error *err)
{
    if (paths->extents)
        extents_forget(paths->extents, gone);
    return paths->relay ? relay_forget(paths->relay, gone, err) : 0;
}

void data_paths_prune(struct data_paths *paths)
{
    if (paths->extents)
        extents_prune(paths->extents);
    if (paths->direct)
        direct_prune(paths->direct);
}

void data_paths_free(struct data_paths *paths)
{
    free_erofs(paths);
    direct_free(paths->direct);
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
