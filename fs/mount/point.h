/* Checks before mounting. Each failure names its cure. */
#pragma once

#include "codec/base/io.h"

struct mount_point {
    char path[PATH_MAX]; /* Absolute. */
    int fd;              /* N of "/dev/fd/N", which someone else has mounted already; or -1. */
};

/* `mounted` tells whether the failure is that one of our mounts is there, alive. */
int mount_point_check(const char *given, struct mount_point *out, bool *mounted, struct error *err);
int fuse_device_check(struct error *err);
