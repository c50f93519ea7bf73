/* From a file, a pipe or any other source to a volume. */
#pragma once

#include "codec/source/cache_folder.h"
#include "codec/volume/builder.h"

struct open_options {
    struct read_rules rules;
    struct cache_options cache;
    uint64_t timeout_ms; /* For a remote source. */
    bool follow;         /* The file is a stream that is still being written. */
    bool watch;          /* The file is FILE_WATCHED. */
    bool live;           /* Do not wait for the end of a pipe. */
};

/* Takes over `fd`, also on failure. */
int volume_open_fd(int fd, const struct open_options *options, struct volume **out,
                   struct error *err);
/* Opens a path for volume_open_fd(); "-" is standard input. */
int open_local(const char *path, int *fd, struct error *err);

/* Fills a new volume that has its source and version. A source that is not a local file is read
 * through the disk cache from then on. */
int volume_read_source(struct volume *volume, const struct open_options *options,
                       struct error *err);
/* Puts the disk cache before the source of a complete volume, with a file for each large buffer.
 */
int volume_add_cache(struct volume *volume, const struct open_options *options, struct error *err);

/* Changes whenever the file does. */
int file_identity(int fd, struct short_text *out, struct error *err);
