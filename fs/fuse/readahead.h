/* The kernel's readahead for a mount, which only root can raise, in sysfs. Failing to costs speed
 * and nothing else, so these report no error. */
#pragma once

#include "codec/base/number.h"

/* After FUSE's INIT, which would lower it again. Sends the mount no request. */
void readahead_set_mount(const char *mount_point, uint64_t size);

/* EROFS numbers its mounts, and nothing leads from a mount to its number. So note the highest
 * before mounting; the setting is made if exactly one has been added since. */
unsigned readahead_last_erofs(void);
/* Gives it twice the readahead of the source's own disk: more wastes I/O on sparse access, and
 * measured no faster. */
void readahead_set_erofs(unsigned before, int source);
