/* Sources that are local files. */
#pragma once

#include "codec/source/source.h"

/* Takes over `fd`, also on failure. A pinned file must not change: reads then fail with ESTALE.
 * Any other may grow, and its owner raises `size`. */
int file_source_adopt(int fd, bool pinned, struct source **out, struct error *err);

/* A regular file that is open only while it is read, so that there can be a million of them. */
int file_source_by_path(const char *path, struct source **out, struct error *err);

/* For a long read whose bytes are cached elsewhere: drops the file's pages some way before this
 * range. Does nothing if the source is not a local file. */
void file_drop_behind(const struct source *source, size_t size, uint64_t offset);
