/* Tells our own mounts from other folders without asking their daemons, which may be waiting for
 * the very process that asks. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

/* Gives the device and, unless it is another user's FUSE mount, the inode number. `name` may be
 * empty, for `folder` itself. Returns false on failure. */
bool stat_without_waiting(int folder, const char *name, dev_t *device, ino_t *inode);
bool is_hurray_mount(dev_t device);
