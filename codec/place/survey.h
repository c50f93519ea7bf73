/* Everything that is in a folder of a place, at any depth. */
#pragma once

#include "codec/place/place.h"

/* Fills a stamped listing whose names are paths from `folder`, each folder before what is in it.
 * Fails with EFBIG if there are more than `limit`. */
int place_survey(struct place *place, const char *folder, size_t limit, struct place_listing *out,
                 struct error *err);
