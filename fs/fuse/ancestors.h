/* The folders above local files, and whom they let through. They are held open, so that they can be
 * seen when they are deleted, or covered by our own mount. The caller provides the locking. */
#pragma once

#include <sys/stat.h>

#include "codec/base/hash.h"

struct ancestor; /* One folder, with those above it. */

/* Zero it and set the mount point. */
struct ancestors {
    const char *mount_point;
    bool mounted;
    struct map by_path;
    struct ancestor *all;
};

void ancestors_free(struct ancestors *ancestors);

/* Of the owner of the open file `fd`, its group and the others: the read bits of those who surely
 * get to it, and into it if it is a folder. `*nearest` is NULL at first, and is kept between calls.
 */
mode_t ancestors_admit(struct ancestors *ancestors, int fd, const struct stat *file,
                       struct ancestor **nearest);
/* Gives up such a folder, which may be NULL. */
void ancestor_release(struct ancestor *folder);
/* Closes the folders that are above nobody's file. */
void ancestors_prune(struct ancestors *ancestors);
