/* Which names a folder has. A lookup and a listing make their entries with the same functions. */
#pragma once

#include "fs/tree/node.h"

/* One that does not depend on the source. */
struct fixed_entry {
    unsigned folder;
    const char *name;
    unsigned kind;
};

enum { FIXED_ENTRIES = 9 };

extern const struct fixed_entry fixed_entries[FIXED_ENTRIES];

/* Whether a lookup, or with `listing` a listing, finds it. `node` is that of the inode `folder`. */
bool has_fixed(uint64_t folder, struct node node, const struct fixed_entry *fixed, bool listing);
/* Of an entry for which has_fixed() holds. */
uint64_t fixed_inode(struct node folder, unsigned kind);

/* Whether it lists items, in the tree or in the npy view. */
bool has_items(struct node folder);
/* Whether its items are those of the window's segments. */
bool has_window(struct node folder);
/* An item's entries, by step: its buffers, its folder, and its sidecar or .npy file. Leaves the
 * inode 0 where it has none. */
unsigned step_count(const struct item *item);
int item_entry(struct node folder, uint32_t index, unsigned step, struct entry *entry,
               struct error *err);

/* Whether it lists entries of the shelf. */
bool has_shelf(struct node folder);
/* Leaves it 0 if the folder does not show it. */
int shelved_inode(struct node folder, uint32_t index, uint64_t *inode, struct error *err);
