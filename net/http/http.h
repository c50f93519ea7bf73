#pragma once

#include "codec/catalog/open.h"
#include "net/http/target.h"

/* Gives a new catalog its source, version and time from an http(s):// or s3:// address. The object
 * is pinned: once it changes, reads fail with ESTALE. */
int http_open(struct catalog *catalog, const char *location, const struct open_options *options,
              const struct credentials *credentials, struct error *err);
