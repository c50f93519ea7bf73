#pragma once

#include "net/http/http.h"

/* Reads the object at an address, as volume_read() does a file, through the disk cache. */
int http_read_volume(const char *location, const struct open_options *options,
                     const struct credentials *credentials, struct volume **out, struct error *err);
