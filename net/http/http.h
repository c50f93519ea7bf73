#pragma once

#include "codec/readers/open.h"
#include "net/http/target.h"

/* Opens the object at an http(s):// or s3:// address. The object
 * is pinned: once it changes, reads fail with ESTALE. */
int http_open(const char *location, const struct open_options *options,
              const struct credentials *credentials, struct opened *out, struct error *err);
