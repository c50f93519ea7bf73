/* Sources that are local files. */
#pragma once

#include "codec/source/source.h"

enum file_trust {
    FILE_PRIVATE, /* Nobody else writes to it. Its owner may append, and raises `size`. */
    FILE_PINNED,  /* Reads fail once it may have changed; see pin.h. */
    FILE_WATCHED, /* The same, but it outlasts `touch` and `chmod`. For a few long-lived files. */
};

/* Takes over `fd`, also on failure. */
int file_source_adopt(int fd, enum file_trust trust, struct source **out, struct error *err);

/* A pinned file that is open only while it is read, so that there can be a million of them. */
int file_source_by_path(const char *path, struct source **out, struct error *err);

/* For a long read whose bytes are cached elsewhere: drops the file's pages some way before this
 * range. Does nothing if the source is not a local file. */
void file_drop_behind(const struct source *source, size_t size, uint64_t offset);
