/* An object that cannot be read in ranges. It comes in one answer, so versions cannot mix. */
#pragma once

#include "codec/cache/copy.h"
#include "net/http/route.h"

/* For a `struct producer`. Fails with ESTALE if the object is not the `pinned` version, unless that
 * is NULL. Sets `*may_be_cut` if nothing shows that all of it has come. */
int whole_produce(struct route *route, const struct version *pinned, struct filling *filling,
                  atomic_bool *may_be_cut, struct error *err);
