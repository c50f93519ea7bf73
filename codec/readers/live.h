/* Volumes that grow while a stream is being written. */
#pragma once

#include "codec/readers/open.h"

/* Spools a pipe, which it takes over, to the disk: in the background if `options->live`, otherwise
 * to its end. The bytes may be zstd. The items of any other format than a stream all appear at the
 * end. */
int live_read_pipe(struct volume *volume, int fd, const struct open_options *options,
                   struct error *err);

/* Watches a local file, which it takes over, for as long as the volume lives. */
int live_follow_file(struct volume *volume, int fd, const struct open_options *options,
                     struct error *err);
