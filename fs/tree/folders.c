/* Which names a folder has. A lookup and a listing make their entries with the same functions. */
#include <stdio.h>

#include "codec/volume/stem.h"
#include "fs/tree/node.h"

enum { FIRST_FIXED_OFFSET = 2 }; /* After "." and "..". */

/* Entries that do not depend on the source. */
static const struct fixed_entry {
    unsigned folder;
    const char *name;
    unsigned kind;
} fixed_entries[] = {
    {NODE_FOLDER, ".hurray", NODE_META_FOLDER},
    {NODE_FOLDER, ".views", NODE_VIEWS_FOLDER},
    {NODE_META_FOLDER, "source.json", NODE_SOURCE_JSON},
    {NODE_META_FOLDER, "index.jsonl", NODE_INDEX_JSONL},
    {NODE_META_FOLDER, "status.json", NODE_STATUS_JSON},
    {NODE_META_FOLDER, "files", NODE_FILES_FOLDER},
    {NODE_VIEWS_FOLDER, "npy", NODE_NPY_FOLDER},
    {NODE_VIEWS_FOLDER, "safetensors", NODE_SHELF_FOLDER},
};

static uint64_t shown_at(const struct tree *tree, uint64_t inode)
{
    static const unsigned roots[] = {[VIEW_NONE] = NODE_FOLDER,
                                     [VIEW_NPY] = NODE_NPY_FOLDER,
                                     [VIEW_SAFETENSORS] = NODE_SHELF_FOLDER};
    return inode == ROOT_INODE ? number_of(VOLUME_ROOT, roots[tree->options.view]) : inode;
}

/* .views is never listed, so that du and cp -r decode nothing. A view's root lists only the view.
 */
static bool has_fixed(const struct tree *tree, uint64_t folder, struct node node,
                      const struct fixed_entry *fixed, bool listing)
{
    const struct volume *volume = node.branch->volume;
    if (fixed->kind == NODE_META_FOLDER)
        return folder == ROOT_INODE && (tree->options.view == VIEW_NONE || !listing);
    if (node.index != VOLUME_ROOT || node.kind != fixed->folder)
        return false;
    if (fixed->kind == NODE_VIEWS_FOLDER)
        return !listing && (node.branch == tree->root || volume->format != FORMAT_DIRECTORY);
    return fixed->kind != NODE_FILES_FOLDER || has_own_files(volume);
}

static bool has_items(struct node folder)
{
    return folder.kind == NODE_FOLDER || folder.kind == NODE_NPY_FOLDER;
}

static bool has_shelf(struct node folder)
{
    return (folder.kind == NODE_SHELF_FOLDER || folder.kind == NODE_FILES_FOLDER) &&
           shelf_exists(folder.branch->volume);
}

bool tree_is_folder(uint64_t inode)
{
    unsigned kind = kind_of(inode);
    return kind == NODE_FOLDER || kind == NODE_NPY_FOLDER || kind == NODE_META_FOLDER ||
           kind == NODE_VIEWS_FOLDER || kind == NODE_SHELF_FOLDER || kind == NODE_FILES_FOLDER;
}

static unsigned step_count(const struct item *item)
{
    return item->buffer_count + 2U;
}

/* An item's entries, by step: its buffers, its folder, and its sidecar or .npy file. Leaves the
 * inode 0 where it has none. */
static int item_entry(struct node folder, uint32_t index, unsigned step, struct entry *entry,
                      struct error *err)
{
    const struct item *item = volume_item(folder.branch->volume, index);
    struct role extension = {""};
    unsigned kind = 0;
    uint64_t size;
    if (step == item->buffer_count) {
        kind = item->flags & ITEM_COMPOSITE ? folder.kind : 0;
    } else if (step > item->buffer_count && folder.kind == NODE_NPY_FOLDER) {
        TRY(npy_size(folder.branch->values, index, &size, err));
        kind = size ? NODE_NPY : 0;
        extension = (struct role){"npy"};
    } else if (step > item->buffer_count) {
        kind = item->flags & ITEM_FOLDER ? 0 : NODE_SIDECAR;
        extension = (struct role){"json"};
    } else if (folder.kind == NODE_FOLDER) {
        struct descriptor d;
        item_decode(item, &d);
        kind = NODE_BUFFER + step;
        extension = descriptor_role(&d, step);
    }
    entry->inode = kind ? inode_in(folder, index, kind) : 0;
    if (kind)
        snprintf(entry->name, sizeof entry->name, "%s%s%s", stem_of(item).text,
                 *extension.text              ? "."
                 : item->flags & ITEM_DAMAGED ? TORN_SUFFIX
                                              : "",
                 extension.text);
    return 0;
}

static int demand_item(struct volume *volume, struct span stem, struct error *err)
{
    uint8_t name[MAX_STEM_SIZE];
    bool could_be_stem = stem.size && stem.size <= MAX_STEM_SIZE && stem.data[0] != '.';
    return could_be_stem && volume->feed && volume->feed->demand
               ? volume->feed->demand(volume->feed, stem_decode(stem, name), err)
               : 0;
}

static int lookup_item(struct node folder, const char *name, uint64_t *inode, struct error *err)
{
    struct volume *volume = folder.branch->volume;
    struct span stem;
    struct span extension;
    uint32_t index;
    if (!stem_split(span_of(name), &stem, &extension)) {
        stem = span_of(name);
        stem.size -= span_ends_with(stem, TORN_SUFFIX) ? strlen(TORN_SUFFIX) : 0;
    }
    if (!stem_find(volume, folder.index, stem, &index)) {
        if (folder.index == VOLUME_ROOT)
            TRY(demand_item(volume, stem, err));
        if (!stem_find(volume, folder.index, stem, &index))
            return 0;
    }
    for (unsigned step = 0; !*inode && step < step_count(volume_item(volume, index)); step++) {
        struct entry entry;
        TRY(item_entry(folder, index, step, &entry, err));
        *inode = entry.inode && strcmp(entry.name, name) == 0 ? entry.inode : 0;
    }
    return 0;
}

/* 0 if the folder does not show it. */
static uint64_t shelved_inode(struct node folder, uint32_t index)
{
    const struct shelf_entry *entry = shelf_at(folder.branch, index);
    bool is_plain = entry->kind == NODE_SHELF_FILE && entry->kept && !entry->kept->part_count;
    if (entry->kind == NODE_SHELF_FOLDER)
        return inode_in(folder, index, folder.kind);
    return is_plain || folder.kind == NODE_SHELF_FOLDER ? inode_in(folder, index, entry->kind) : 0;
}

int tree_lookup(struct tree *tree, uint64_t folder, const char *name, uint64_t *inode,
                struct error *err)
{
    struct node node;
    uint32_t index;
    *inode = 0;
    TRY(node_follow(tree, shown_at(tree, folder), &node, err));
    for (const struct fixed_entry *fixed = fixed_entries;
         fixed < fixed_entries + COUNT_OF(fixed_entries); fixed++)
        if (strcmp(name, fixed->name) == 0 && has_fixed(tree, folder, node, fixed, false)) {
            *inode = inode_in(node, VOLUME_ROOT, fixed->kind);
            return 0;
        }
    if (has_items(node))
        return lookup_item(node, name, inode, err);
    if (has_shelf(node)) {
        TRY(shelf_load(node.branch, err));
        if (shelf_find(node.branch, node.index, span_of(name), &index))
            *inode = shelved_inode(node, index);
    }
    return 0;
}

/* The top of a linked volume goes by the number of the link. */
static uint64_t folder_inode(const struct tree *tree, struct node folder)
{
    uint64_t inode = inode_in(folder, folder.index, folder.kind);
    if (folder.index == VOLUME_ROOT && folder.branch != tree->root &&
        (folder.outer || folder.kind == NODE_FOLDER))
        return folder.branch->doors[folder.kind];
    return inode == shown_at(tree, ROOT_INODE) ? ROOT_INODE : inode;
}

static uint64_t parent_of(struct tree *tree, uint64_t folder)
{
    struct node node = node_of(tree, folder);
    if (node.index != VOLUME_ROOT) {
        node.index = has_items(node) ? volume_item(node.branch->volume, node.index)->parent
                                     : shelf_at(node.branch, node.index)->parent;
        return folder_inode(tree, node);
    }
    for (size_t i = 0; i < COUNT_OF(fixed_entries); i++)
        if (fixed_entries[i].kind == node.kind && node.kind != NODE_META_FOLDER)
            return folder_inode(
                tree, (struct node){node.branch, VOLUME_ROOT, fixed_entries[i].folder, false});
    return ROOT_INODE;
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
    while (index != VOLUME_ROOT && !(entry->inode = shelved_inode(folder, index)))
        index = shelf_at(branch, index)->next_sibling;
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

int tree_next(struct tree *tree, uint64_t folder, uint64_t offset, struct entry *entry,
              struct error *err)
{
    struct node node;
    entry->inode = 0;
    TRY(node_follow(tree, shown_at(tree, folder), &node, err));
    if (offset < FIRST_FIXED_OFFSET)
        return offset ? give_entry(entry, parent_of(tree, folder), "..", offset)
                      : give_entry(entry, folder, ".", offset);
    for (; offset < FIRST_FIXED_OFFSET + COUNT_OF(fixed_entries); offset++) {
        const struct fixed_entry *fixed = &fixed_entries[offset - FIRST_FIXED_OFFSET];
        if (has_fixed(tree, folder, node, fixed, true))
            return give_entry(entry, inode_in(node, VOLUME_ROOT, fixed->kind), fixed->name, offset);
    }
    if (has_items(node))
        return next_item(node, offset, entry, err);
    return has_shelf(node) ? next_shelved(node, offset, entry, err) : 0;
}
