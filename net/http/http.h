/* The source for an object on a web server or in S3. */
#pragma once

#include "codec/cache/copy.h"
#include "codec/readers/open.h"
#include "net/http/address.h"
#include "net/http/target.h"

struct http_object {
    struct opened file;
    struct short_text address; /* As from http_address(). */
    bool has_version;          /* One by which a later process can know it again. */
    /* NULL if the source can fetch ranges. If not, it is only the context of this. */
    int (*produce)(void *context, struct filling *, struct error *);
    const atomic_bool *may_be_cut; /* Once it has been produced; see whole_produce(). */
};

/* Opens the object at an http(s):// or s3:// address on the target's server; the file needs freeing
 * even after a failure. The object is pinned: once it changes, reads fail with ESTALE. */
int http_open(struct target *target, const char *location, struct http_object *out,
              struct error *err);
/* The name by which the cache knows a version of the object at an http_address(). */
int http_identity(const struct short_text *address, const struct version *version,
                  struct short_text *out, struct error *err);
