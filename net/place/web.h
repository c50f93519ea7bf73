/* From an http(s)://, s3:// or hf:// address to whichever object or place it names. */
#pragma once

#include "net/place/depot.h"

/* The opening needs freeing even after a failure. */
int web_read(const char *location, struct opening *opening, struct error *err);
