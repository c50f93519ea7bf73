/* A range of one version of an object. */
#pragma once

#include "net/http/route.h"

#define HTTP_OVERREAD (64 * KIB)

/* For a source's `fetch`. Retries until the timeout, and fails with ESTALE rather than land a byte
 * of another version. */
int range_fetch(struct route *route, const struct version *version, struct landing *landing,
                uint64_t offset, struct error *err);
