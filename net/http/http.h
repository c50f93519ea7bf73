/* The source for an object on a web server or in S3. */
#pragma once

#include "codec/readers/open.h"
#include "net/http/address.h"
#include "net/wire/tls.h"

/* Opens the object at an http(s):// or s3:// address; `out` needs freeing even after a failure. The
 * object is pinned: once it changes, reads fail with ESTALE. Its version is a fingerprint of
 * http_address(), its validator and its size. */
int http_open(const char *location, const struct open_options *options,
              const struct credentials *credentials, struct opened *out, struct error *err);
