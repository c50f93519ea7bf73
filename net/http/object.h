/* An object that is found by asking for it, and read through the disk cache. */
#pragma once

#include "net/http/http.h"

#define AUTO_OBJECT __attribute__((cleanup(object_free)))
#define OBJECT_NONE ((struct http_object){.file = OPENED_NONE})

void object_free(struct http_object *object);
/* As http_open(). Unless the object has a `produce`, its source is a cached one that has yet to be
 * settled. Offline, `target` is NULL. */
int object_open(struct target *target, const char *location, const struct open_options *options,
                struct http_object *out, struct error *err);
/* Once it has proved readable: notes what its address holds, for use offline. */
int object_remember(const struct http_object *object, const struct cache_options *options,
                    struct error *err);

/* Does all of that, and reads it as volume_read() does a file. */
int object_read(struct target *target, const char *location, const struct open_options *options,
                struct volume **out, struct error *err);
