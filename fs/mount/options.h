/* The command line of mount.hurray, which is that of a mount(8) helper. */
#pragma once

#include "fs/fuse/filesystem.h"
#include "net/location.h"

struct mount_options {
    const char *source, *mount_point, *namespace;
    struct location_options location;
    bool check_only, verbose, foreground, verify, remount, help, version;
    struct filesystem_options filesystem;
    struct access_rules access;
    struct bytes list;        /* Of every -o, cut up. Text options point into it. */
    struct bytes for_libfuse; /* Options to pass on, each after a comma. */
};

/* The caller frees both buffers, also after a failure. */
int mount_options_parse(int argc, char **argv, struct mount_options *options, struct error *err);
