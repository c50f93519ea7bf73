#include "fs/mount/source.h"

#include "fs/system/service.h"

static int anchor(const char **path, char room[PATH_MAX], struct error *err)
{
    char folder[PATH_MAX];
    if (!*path || **path == '/')
        return 0;
    if (!getcwd(folder, sizeof folder))
        return fail_errno(err, "cannot find the working directory");
    TRY(path_format(room, err, "%s/%s", folder, *path));
    *path = room;
    return 0;
}

static int anchor_credentials(struct mount_source *source, struct error *err)
{
    struct credentials *given = &source->options.credentials;
    const char **paths[COUNT_OF(source->credentials)] = {&given->ca, &given->cert, &given->key,
                                                         &given->token_file};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        TRY(anchor(paths[i], source->credentials[i], err));
    return 0;
}

static int verify(struct volume *volume, struct verified *counts, struct error *err)
{
    AUTO(volume_close) struct volume *flat = NULL;
    TRY(volume_flatten(volume, &(struct witness){0}, &flat, err));
    *counts = (struct verified){0};
    return volume_verify(flat, &(struct verification){.read_everything = true, .counts = counts},
                         err);
}

static int update(struct mount_source *source, bool may_lag, struct error *err)
{
    source->verifying = source->verify;
    bool failed = tracker_update(&source->tracker, may_lag, err) ||
                  (source->verify && verify(source->tracker.latest, &source->verified, err));
    source->verifying = false;
    if (failed)
        return -1;
    return source->preloads_shard ? preloader_start(&source->preload, source->tracker.latest,
                                                    &source->options.open.cache, err)
                                  : 0;
}

static int look(void *context, bool may_lag, struct volume **out, struct error *err)
{
    struct mount_source *source = context;
    if (!source->is_fixed)
        TRY(update(source, may_lag, err));
    *out = source->tracker.latest;
    return 0;
}

int mount_source_open(struct mount_source *source, const struct mount_options *options,
                      const char *mount_point, struct error *err)
{
    struct open_options *open = &source->options.open;
    const char **location = &source->tracker.location;
    bool is_path = !location_is_remote(options->source) && strcmp(options->source, "-") != 0;
    source->options = options->location;
    source->verify = options->verify;
    source->tracker = (struct tracker){options->source, .options = &source->options};
    open->cache.distrusted = &source->verifying;
    open->origins = options->access.allow_other;
    open->avoided = mount_point;
    open->witness.tell = service_log_omission;
    if (source->options.is_sharded && open->cache.fetch == FETCH_IN_BACKGROUND) {
        source->preloads_shard = location_is_remote(options->source) && !open->cache.offline;
        open->cache.fetch = FETCH_ON_DEMAND;
    }
    TRY(anchor(&open->cache.dir, source->cache_dir, err));
    TRY(anchor_credentials(source, err));
    if (is_path && **location)
        TRY(anchor(location, source->path, err));
    TRY(update(source, false, err));
    const struct feed *feed = source->tracker.latest->feed;
    if (open->keep && !(feed && feed->window))
        return fail(err, EINVAL, "keep is for a live stream: a pipe, or a file with follow");

    AUTO(free) char *real = is_path ? realpath(*location, NULL) : NULL;
    bool is_covered = real && path_is_within(real, mount_point);
    source->is_fixed = is_covered ? !source->tracker.place : strcmp(options->source, "-") == 0;
    if (is_covered) /* The place stays the same for as long as its path leads to a mount of ours. */
        *location = mount_point;
    return 0;
}

void mount_source_free(struct mount_source *source)
{
    preloader_stop(&source->preload);
    tracker_free(&source->tracker);
}

struct renewal mount_source_renewal(struct mount_source *source)
{
    return (struct renewal){look, source, source->options.open.follow};
}
