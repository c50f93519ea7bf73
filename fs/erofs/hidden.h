/* Mounts that are attached nowhere. One lasts as long as its descriptor, or any file in it, is
 * open. They need CAP_SYS_ADMIN. */
#pragma once

#include "codec/base/error.h"

/* Gives a context for fsconfig(2), in which to describe a filesystem of this type. */
int hidden_begin(const char *type, int *context, struct error *err);
/* Sets an option; a flag if `value` is NULL. */
int hidden_set(int context, const char *key, const char *value, struct error *err);
/* Makes the filesystem. If that sends requests to a FUSE connection that this process serves,
 * `served` is its descriptor; otherwise -1. */
int hidden_mount(int context, int served, int *root, struct error *err);

/* An empty file in memory that EROFS can take for an image, as it cannot one in tmpfs. */
int hidden_file(int *fd, struct error *err);
