/* An object that cannot be read in ranges. It comes in one answer, so versions cannot mix. */
#pragma once

#include "codec/cache/copy.h"
#include "net/http/route.h"

/* For a `struct producer`. Fails with ESTALE if the object is not the `pinned` version, unless that
 * is NULL. */
int whole_produce(struct route *route, const struct version *pinned, struct filling *filling,
                  struct error *err);
