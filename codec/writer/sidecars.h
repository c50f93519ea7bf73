/* A folder of sidecars as input of `pack`: a copy of a mounted tree, edited or not, or one that was
 * written by hand. */
#pragma once

#include "codec/readers/open.h"

/* Judges by the names in it. Gives false for anything that cannot be listed. */
bool is_sidecar_folder(const char *path);
/* Items get no names unless they are `named`. The witness is told of files that no sidecar uses. */
int sidecars_read(const char *path, bool named, const struct witness *witness, struct volume **out,
                  struct error *err);
