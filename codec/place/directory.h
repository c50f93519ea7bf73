/* A directory of sources: a volume with a link for each source and each folder in it, none of which
 * is read until it is followed. */
#pragma once

#include "codec/place/place.h"

/* `listing` is that of `folder`. The volume shares the place.
 *
 * `before` is an earlier volume of the same directory, or NULL. With one, the listing must be
 * stamped. What has not changed since is shared with it; if that is everything, so is the volume.
 */
int directory_read(struct place *place, const char *folder, const struct place_listing *listing,
                   struct volume *before, struct volume **out, struct error *err);
/* The same for a model. */
int model_read(struct place *place, const char *folder, struct volume *before, struct volume **out,
               struct error *err);
