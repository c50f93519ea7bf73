/* The folders on the way to local files, and whom they let through. They are held open, so that
 * they can be seen when they are deleted, or covered by our own mount. The caller provides the
 * locking. */
#pragma once

#include <sys/stat.h>

#include "codec/base/hash.h"

struct way; /* One folder, with those above it. */

/* Zero it and set the mount point. */
struct ways {
    const char *mount_point;
    bool mounted;
    struct map by_path;
    struct way *all;
};

void ways_free(struct ways *ways);

/* Of the owner of the open file `fd`, its group and the others: the read bits of those who surely
 * get to it, and into it if it is a folder. `*way` is NULL at first, and is kept between calls. */
mode_t ways_admit(struct ways *ways, int fd, const struct stat *file, struct way **way);
/* Gives up such a way, which may be NULL. */
void way_leave(struct way *way);
/* Closes the folders that are on nobody's way. */
void ways_prune(struct ways *ways);
