/* What someone names as a source. A folder is then one model, or else a directory of sources. */
#pragma once

#include "codec/place/place.h"

/* Opens the top of a place. `before` is as for directory_read(). */
int place_read(struct place *place, struct volume *before, struct volume **out, struct error *err);

/* Whether a file of this name may stand for a set of files beside it. */
bool may_name_set(const char *name);
/* Opens a file at the top of a place, or the set that it stands for. The place need not be able to
 * list. */
int place_read_file(struct place *place, const char *name, struct volume **out, struct error *err);

/* Opens any local source: a file, a pipe, "-", the index of a sharded set, or a folder. To look at
 * it again, pass the last volume as `before`, and the same `*place`. That starts as NULL, and is
 * the caller's to close. */
int volume_open_path(const char *path, const struct open_options *options, struct place **place,
                     struct volume *before, struct volume **out, struct error *err);
