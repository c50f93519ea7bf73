/* The objects under a prefix in S3, as files and folders. */
#pragma once

#include "net/place/depot.h"

/* Reads what is under an s3:// address, whose last slash may be missing. Fails with ENOENT if there
 * is nothing. Shares `target`, which is NULL offline. */
int prefix_read(struct target *target, const char *location, struct opening *opening,
                struct error *err);
