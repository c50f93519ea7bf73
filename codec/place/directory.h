/* A folder that someone names is one model, or else a directory of sources. */
#pragma once

#include "codec/place/place.h"

/* Opens the top of a place. A directory shares the place, and has a link for each source and each
 * folder in it; none of those is read until it is followed. */
int place_read(struct place *place, struct volume **out, struct error *err);

/* Opens any local source: a file, a pipe, "-", the index of a sharded set, or a folder. */
int volume_open_path(const char *path, const struct open_options *options, struct volume **out,
                     struct error *err);
