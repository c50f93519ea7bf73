/* Reads a folder of a place as one volume: the main weights at the top, the tensors of each other
 * file in a folder of its name, and every file kept, so that nothing of it is lost. */
#pragma once

#include "codec/place/place.h"

/* `top` is its listing. The volume does not need the place. */
int folder_read(struct place *place, const char *folder, const struct place_listing *top,
                struct volume **out, struct error *err);
/* The version that this would give now. */
int folder_version(struct place *place, const char *folder, struct short_text *out,
                   struct error *err);

/* Reads the sharded set that an index at the top of the place names, as if it were one file. */
int sharded_set_read(struct place *place, const char *index, struct volume **out,
                     struct error *err);
