/* What a folded volume says beside its record of steps, in KV entries of its own: the types from
 * which tensors were quantized, and the metadata of weights files. docs/folders.md has the format.
 */
#pragma once

#include "codec/volume/kv.h"
#include "codec/volume/volume.h"

#define FILE_METADATA_KEY KV_OWN_PREFIX "file_metadata"

/* The type in which the safetensors view gives a quantized item, or NULL for float32. */
const struct dtype *item_original(const struct item *item);
/* Does nothing unless the item is quantized, and the view can hold the type, which may be NULL. */
void item_set_original(struct item *item, const struct dtype *type);
bool volume_has_originals(const struct volume *volume);

/* Adds the entries for the items of `folded`, and for the files of the volume that it was. */
int annex_write(const struct volume *folded, const struct volume *unfolded, struct kv_list *kv,
                struct error *err);
/* Each takes what the entries of `folded` say: for its own items, and for the files that have been
 * unfolded from it. */
void annex_read_types(struct volume *folded);
int annex_read_files(const struct volume *folded, struct volume *unfolded, struct error *err);
