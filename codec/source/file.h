/* Sources that are local files. */
#pragma once

#include <sys/stat.h>

#include "codec/source/gaps.h"

enum file_role {
    FILE_PRIVATE,  /* Nobody else writes to it. Its owner may append, and raises `size`. */
    FILE_ORIGINAL, /* The user's. Reads fail once it may have changed; see pin.h. */
    /* An original of which there may be a million. Those that would take more than a quarter of
     * the process's descriptors are open only while they are read, and so must keep their names. */
    FILE_ONE_OF_MANY,
};

/* Takes over `fd`, also on failure. */
int file_source_adopt(int fd, enum file_role role, struct source **out, struct error *err);
/* The same, and gives the state that is pinned. A `watched` file outlasts `touch` and `chmod`. */
int file_source_examine(int fd, enum file_role role, bool watched, struct stat *status,
                        struct source **out, struct error *err);

/* The whole pages that it has been told to shun, or NULL if the source is not an open original. */
struct gaps *file_gaps(struct source *source);

/* For a long read whose bytes are cached elsewhere: drops the file's pages some way before this
 * range. Does nothing if the source is not a local file. */
void file_drop_behind(struct source *source, size_t size, uint64_t offset);
