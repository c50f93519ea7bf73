/* The source for an object on a web server or in S3. */
#pragma once

#include "codec/cache/copy.h"
#include "codec/readers/open.h"
#include "net/http/address.h"
#include "net/wire/tls.h"

struct http_object {
    struct opened file;
    struct short_text address; /* As from http_address(). */
    bool has_version;          /* One by which a later process can know it again. */
    /* NULL if the source can fetch ranges. If not, it is only the context of this. */
    int (*produce)(void *context, struct filling *, struct error *);
};

/* Opens the object at an http(s):// or s3:// address; the file needs freeing even after a failure.
 * The object is pinned: once it changes, reads fail with ESTALE. Its version is a fingerprint of
 * http_address(), its validator and its size. */
int http_open(const char *location, const struct open_options *options,
              const struct credentials *credentials, struct http_object *out, struct error *err);
