/* A container has neither folders nor files, and nor has a server's listing. So a volume with them
 * is folded: an item in a folder is named by its path, files are uint8 tensors, and one KV entry
 * tells how to undo that. docs/folders.md has the format. */
#pragma once

#include "codec/volume/builder.h"
#include "codec/volume/kv.h"

#define FOLD_KEY KV_OWN_PREFIX "folder"
#define FOLDED_HEADERS KV_OWN_PREFIX "headers"
#define FOLDED_FILE_PREFIX KV_OWN_PREFIX "file/"

enum { FOLD_VERSION = 1 };
enum fold_step { FOLD_ITEMS = 1, FOLD_OPEN, FOLD_CLOSE, FOLD_HEADERS, FOLD_FILE };

/* Gives `volume` itself, shared, if it has nothing to fold, and no annex. Items in folders must
 * have names. */
int volume_fold(struct volume *volume, struct volume **out, struct error *err);

/* Whether a valid KV section says that its volume is folded. */
bool is_folded(struct span kv);
/* Copies the items and files of a folded volume. If another program has changed it since, it is
 * copied as it is, with advice. */
int volume_unfold(struct volume *folded, struct builder *builder, struct error *err);

/* Of the names and descriptors of the first `count` items. */
uint32_t fold_checksum(const struct volume *folded, uint32_t count);
