/* The life of a mount's FUSE session. */
#pragma once

#include "fs/fuse/filesystem.h"
#include "fs/mount/options.h"
#include "fs/mount/point.h"
#include "fs/system/daemon.h"

/* Mounts, reports readiness, and serves until the mount is gone or a signal says to unmount it. */
int session_serve(struct filesystem *fs, const struct mount_options *options,
                  const struct mount_point *point, const char *label, struct daemon *daemon,
                  struct error *err);
