/* Which items of a volume are its tensors, and how people name them. A partition or an overlay is
 * one tensor. A group or a folder is none, and gives its members. */
#pragma once

#include "codec/volume/volume.h"

#define NO_TENSOR UINT32_MAX

/* Appends the uint32_t index of each tensor whose key, or that of a group or folder around it,
 * equals or matches `glob`; of all if that is NULL. The member of a tensor needs its very key. */
int tensors_choose(const struct volume *volume, const char *glob, struct bytes *out,
                   struct error *err);

/* Finds the tensor that `text` starts with, and leaves the subscripts after it in `text`. The
 * longest name wins. The only tensor of a volume needs none. Fails with ENOENT. */
int tensors_find(const struct volume *volume, struct span *text, uint32_t *index,
                 struct error *err);

/* One tensor in two volumes. Either may have NO_TENSOR. */
struct match {
    uint32_t sides[2];
};

/* Appends a match for each tensor of the first volume, then for what is left of the second. They
 * go by name, or by their order where the names of one volume say nothing. */
int tensors_match(const struct volume *const volumes[2], struct bytes *out, struct error *err);
