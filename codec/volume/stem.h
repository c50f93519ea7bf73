/* An item's stem: its name made safe as a file name. No two entries of a folder can collide. */
#pragma once

#include "codec/volume/volume.h"

enum { MAX_STEM_SIZE = 200 };

/* Ends the folder name of a damaged composite. */
#define TORN_SUFFIX "%~torn"

struct stem {
    char text[MAX_STEM_SIZE + 1];
};

/* An unnamed item goes by its position, and a name that has to be cut ends in it. */
struct stem stem_of(const struct item *item);
/* That of a tensor with this name, which comes first in its folder. */
struct stem stem_of_name(struct span name);
/* Appends the item's path from the root of the tree, without an extension. */
void stem_path(const struct volume *volume, uint32_t index, struct bytes *out);

/* Undoes the escapes. `name` has room for `stem.size` bytes. */
struct span stem_decode(struct span stem, uint8_t *name);
/* Finds the member of `parent` whose stem is exactly this. */
bool stem_find(struct volume *volume, uint32_t parent, struct span stem, uint32_t *index);

/* Splits "STEM.EXT" if EXT is a buffer's role, "json" or "npy". */
bool stem_split(struct span file_name, struct span *stem, struct span *extension);
