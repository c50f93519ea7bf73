/* How people pick tensors on a command line. */
#pragma once

#include "codec/volume/volume.h"

/* A folder or a group: not one tensor, but members that count each by itself. */
bool item_is_collection(const struct item *item);

/* Replaces `key` by the item's, and keeps a NUL after it. */
int key_read(const struct volume *volume, uint32_t index, struct bytes *key, struct error *err);
/* Compares a shell pattern with that key, and with the item's name alone. A name with brackets in
 * it can also be given as it is. */
bool key_matches(const struct bytes *key, const struct item *item, const char *glob);
