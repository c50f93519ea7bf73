/* Checks before mounting. Each failure names its cure. */
#pragma once

#include "codec/base/io.h"

struct mount_point {
    char path[PATH_MAX]; /* Absolute. */
    int fd;              /* N of "/dev/fd/N", which someone else has mounted already; or -1. */
};

/* `mounted` tells whether the failure is that one of our mounts is there, alive. */
int mount_point_check(const char *given, struct mount_point *out, bool *mounted, struct error *err);
/* Fails unless /dev/fuse can be opened. */
int fuse_device_check(struct error *err);
/* Has the daemon of the mount that is there look at its source again. */
int mount_point_refresh(const struct mount_point *point, struct error *err);
/* `name` is a process id, or the namespace's file. Call it before any thread starts. */
int mount_namespace_enter(const char *name, struct error *err);
