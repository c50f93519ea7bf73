#pragma once

#include "codec/volume/open.h"
#include "net/http/target.h"

/* Gives a new volume its source, version and time from an http(s):// or s3:// address. The object
 * is pinned: once it changes, reads fail with ESTALE. */
int http_open(struct volume *volume, const char *location, const struct open_options *options,
              const struct credentials *credentials, struct error *err);
