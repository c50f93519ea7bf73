/* The kernel's readahead for a mount, which only root can raise, in sysfs. Failing to costs speed
 * and nothing else, so these report no error, but the size that holds afterwards. */
#pragma once

#include "codec/base/number.h"

#define DEFAULT_READAHEAD (128 * KIB)

/* After FUSE's INIT, which would lower it again. Sends the mount no request. */
uint64_t readahead_set_mount(const char *mount_point, uint64_t size);

/* EROFS numbers its mounts, and nothing leads from a mount to its number. So note the highest
 * before mounting. Setting it returns false, and does nothing, if several have been added since. */
unsigned readahead_last_erofs(void);
bool readahead_set_erofs(unsigned before, uint64_t *size);

/* That of the disk which holds a file, or 0. */
uint64_t readahead_of_disk(int fd);
