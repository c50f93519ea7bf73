/* The source of a mount, when it is opened and each time that it is looked at again. */
#pragma once

#include "codec/values/verify.h"
#include "codec/volume/preloader.h"
#include "fs/mount/options.h"

struct mount_source {
    struct tracker tracker;
    struct location_options options;
    bool verify;
    atomic_bool verifying;
    struct verified verified; /* Of the latest look. */
    /* The daemon leaves its working directory, and goes on opening these. */
    char path[PATH_MAX], cache_dir[PATH_MAX], credentials[4][PATH_MAX];
    bool is_fixed; /* No path leads to it, so nothing can take its place. */
    bool preloads_shard;
    struct preload preload;
};

#define AUTO_MOUNT_SOURCE __attribute__((cleanup(mount_source_free)))

/* Takes a zeroed source, which must not move. Its volume is then `tracker.latest`. */
int mount_source_open(struct mount_source *source, const struct mount_options *options,
                      const char *mount_point, struct error *err);
void mount_source_free(struct mount_source *source);
/* How the tree gets the next version. It borrows the source. */
struct renewal mount_source_renewal(struct mount_source *source);
