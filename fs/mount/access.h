#pragma once

#include "fs/mount/options.h"

/* The owner and mode of the mount's files, which let in nobody whom the source keeps out. `source`
 * is its descriptor, or -1 if it is remote. */
void access_decide(const struct mount_options *options, int source, struct tree_options *out);
