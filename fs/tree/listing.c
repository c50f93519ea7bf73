/* The entries of a folder, one after another. */
#include <stdio.h>

#include "fs/tree/entries.h"

/* That of the top of the volume behind a door, which may be the root's. */
static uint64_t top_inode(struct tree *tree, uint64_t door, unsigned kind)
{
    if (door)
        return door_inode(door, kind);
    LOCK(&tree->mutex);
    return kind == root_kind(tree)
               ? ROOT_INODE
               : inode_of(tree->root.branch->anchor.entry.key, VOLUME_ROOT, kind);
}

static uint64_t folder_inode(struct node folder)
{
    const struct branch *branch = folder.branch;
    return folder.index == VOLUME_ROOT &&
                   (!branch->door || folder.outer || folder.kind == NODE_FOLDER)
               ? top_inode(branch->tree, branch->door, folder.kind)
               : inode_in(folder, folder.index, folder.kind);
}

static uint64_t parent_of(uint64_t folder, struct node node)
{
    if (node.index != VOLUME_ROOT) {
        node.index = has_items(node) ? volume_item(node.branch->volume, node.index)->parent
                                     : shelf_at(node.branch, node.index)->parent;
        return folder_inode(node);
    }
    if (is_door(folder))
        return node.branch->door ? top_inode(node.branch->tree, node.branch->outer_door, node.kind)
                                 : ROOT_INODE;
    const struct fixed_entry *fixed = fixed_entries;
    while (fixed->kind != node.kind)
        fixed++;
    return folder_inode((struct node){node.branch, VOLUME_ROOT, .kind = fixed->folder});
}

/* Past the fixed entries, an offset is made like an inode number: of an item and a step. One that
 * seekdir(3) made up finds nothing. */
static int next_item(struct node folder, uint64_t offset, struct entry *entry, struct error *err)
{
    const struct volume *volume = folder.branch->volume;
    bool begun = index_of(offset) != VOLUME_ROOT;
    uint32_t index = begun ? index_of(offset) : folder.index + 1;
    unsigned step = begun ? kind_of(offset) : 0;
    while (!entry->inode && index < volume_end(volume, folder.index) &&
           volume_item(volume, index)->parent == folder.index) {
        const struct item *item = volume_item(volume, index);
        TRY(item_entry(folder, index, step, entry, err));
        if (++step >= step_count(item)) {
            index = item->end;
            step = 0;
        }
    }
    entry->next = number_of(index, step);
    return 0;
}

/* Here it is made of a position and a step, and the items may have left since. */
static int next_in_window(struct tree_listing *listing, uint64_t offset, struct entry *entry,
                          struct error *err)
{
    struct node *segment = &listing->segment;
    uint64_t position = offset >> NODE_KIND_BITS ? (offset >> NODE_KIND_BITS) - 1 : 0;
    unsigned step = offset >> NODE_KIND_BITS ? kind_of(offset) : 0;
    for (uint32_t index; !entry->inode;) {
        node_leave(segment);
        TRY(segment_enter(listing->node.branch->tree, position, listing->node.kind, segment, &index,
                          err));
        if (!segment->branch)
            return 0;
        const struct item *item = volume_item(segment->branch->volume, index);
        step = item->position == position ? step : 0;
        TRY(item_entry(*segment, index, step, entry, err));
        step = step + 1 < step_count(item) ? step + 1 : 0;
        position = (uint64_t)item->position + !step;
    }
    entry->next = (position + 1) << NODE_KIND_BITS | step;
    return 0;
}

/* Here an offset names the entry that was listed last. */
static int next_shelved(struct node folder, uint64_t offset, struct entry *entry, struct error *err)
{
    const struct branch *branch = folder.branch;
    TRY(shelf_load(folder.branch, err));
    uint32_t last = index_of(offset);
    uint32_t index = folder.index == VOLUME_ROOT ? branch->shelf.first
                                                 : shelf_at(branch, folder.index)->first_child;
    if (last != VOLUME_ROOT)
        index = last < LIST_COUNT(struct shelf_entry, &branch->shelf.entries)
                    ? shelf_at(branch, last)->next_sibling
                    : VOLUME_ROOT;
    for (; index != VOLUME_ROOT; index = shelf_at(branch, index)->next_sibling) {
        TRY(shelved_inode(folder, index, &entry->inode, err));
        if (entry->inode)
            break;
    }
    if (index == VOLUME_ROOT)
        return 0;
    entry->next = number_of(index, 0);
    snprintf(entry->name, sizeof entry->name, "%.*s", SPAN_FORMAT(shelf_at(branch, index)->name));
    return 0;
}

static int give_entry(struct entry *entry, uint64_t inode, const char *name, uint64_t offset)
{
    entry->inode = inode;
    entry->next = offset + 1;
    snprintf(entry->name, sizeof entry->name, "%s", name);
    return 0;
}

int tree_next(struct tree_listing *listing, uint64_t offset, struct entry *entry, struct error *err)
{
    struct node node = listing->node;
    entry->inode = 0;
    if (offset < FIRST_NAMED_OFFSET)
        return offset ? give_entry(entry, parent_of(listing->folder, node), "..", offset)
                      : give_entry(entry, listing->folder, ".", offset);
    for (; offset < FIRST_NAMED_OFFSET + FIXED_ENTRIES; offset++) {
        const struct fixed_entry *fixed = &fixed_entries[offset - FIRST_NAMED_OFFSET];
        if (has_fixed(listing->folder, node, fixed, !node.every_name))
            return give_entry(entry, fixed_inode(node, fixed->kind), fixed->name, offset);
    }
    if (has_window(node))
        return next_in_window(listing, offset, entry, err);
    if (has_items(node))
        return next_item(node, offset, entry, err);
    return has_shelf(node) ? next_shelved(node, offset, entry, err) : 0;
}

int tree_list(struct tree *tree, uint64_t folder, struct tree_listing **out, struct error *err)
{
    AUTO(tree_listing_free) struct tree_listing *listing = NULL;
    NEW(listing, 1, err);
    listing->folder = folder;
    TRY(node_enter(tree, folder, &listing->node, err));
    *out = TAKE(listing);
    return 0;
}

void tree_listing_free(struct tree_listing *listing)
{
    if (!listing)
        return;
    node_leave(&listing->segment);
    node_leave(&listing->node);
    free(listing);
}

bool tree_listing_lasts(const struct tree_listing *listing)
{
    const struct branch *branch = listing->node.branch;
    return !branch->anchor.retired && tree_keeps_names(branch->tree, listing->folder);
}
