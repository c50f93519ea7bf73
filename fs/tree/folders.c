/* Which names a folder has. A lookup and a listing make their entries with the same functions. */
#include <stdio.h>

#include "codec/volume/stem.h"
#include "fs/tree/node.h"

enum { FIRST_FIXED_OFFSET = 2 }; /* After "." and "..". */

/* Entries that do not depend on the source. The root here is that of the mount, whatever it shows.
 */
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
    {NODE_VIEWS_FOLDER, "npy", NODE_NPY_FOLDER},
    {NODE_VIEWS_FOLDER, "safetensors", NODE_MODEL_FOLDER},
    {NODE_MODEL_FOLDER, MODEL_NAME, NODE_MODEL},
};

static uint64_t shown_at(const struct tree *tree, uint64_t inode)
{
    static const unsigned roots[] = {[VIEW_NONE] = NODE_FOLDER,
                                     [VIEW_NPY] = NODE_NPY_FOLDER,
                                     [VIEW_SAFETENSORS] = NODE_MODEL_FOLDER};
    return inode == ROOT_INODE ? inode_of(VOLUME_ROOT, roots[tree->options.view]) : inode;
}

/* .views is never listed, so that du and cp -r decode nothing. A view's root lists only the view.
 */
static bool has_fixed(const struct tree *tree, uint64_t folder, const struct fixed_entry *fixed,
                      bool listing)
{
    bool whole_tree = tree->options.view == VIEW_NONE;
    if (fixed->kind == NODE_META_FOLDER)
        return folder == ROOT_INODE && (whole_tree || !listing);
    if (fixed->kind == NODE_VIEWS_FOLDER && listing)
        return false;
    return shown_at(tree, folder) == inode_of(VOLUME_ROOT, fixed->folder) &&
           (fixed->kind != NODE_MODEL || model_exists(tree));
}

bool tree_is_folder(uint64_t inode)
{
    unsigned kind = node_of(inode).kind;
    return kind == NODE_FOLDER || kind == NODE_NPY_FOLDER || kind == NODE_META_FOLDER ||
           kind == NODE_VIEWS_FOLDER || kind == NODE_MODEL_FOLDER;
}

static unsigned step_count(const struct item *item)
{
    return item->buffer_count + 2U;
}

/* An item's entries, by step: its buffers, its folder, and its sidecar or .npy file. Leaves the
 * inode 0 where it has none. */
static int item_entry(struct tree *tree, unsigned folder_kind, uint32_t index, unsigned step,
                      struct entry *entry, struct error *err)
{
    const struct item *item = volume_item(tree->volume, index);
    struct role extension = {""};
    unsigned kind = 0;
    uint64_t size;
    if (step == item->buffer_count) {
        kind = item->flags & ITEM_COMPOSITE ? folder_kind : 0;
    } else if (step > item->buffer_count && folder_kind == NODE_NPY_FOLDER) {
        TRY(npy_size(tree, index, &size, err));
        kind = size ? NODE_NPY : 0;
        extension = (struct role){"npy"};
    } else if (step > item->buffer_count) {
        kind = item->flags & ITEM_FOLDER ? 0 : NODE_SIDECAR;
        extension = (struct role){"json"};
    } else if (folder_kind == NODE_FOLDER) {
        struct descriptor d;
        item_decode(item, &d);
        kind = NODE_BUFFER + step;
        extension = descriptor_role(&d, step);
    }
    entry->inode = kind ? inode_of(index, kind) : 0;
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

static int lookup_item(struct tree *tree, struct node folder, const char *name, uint64_t *inode,
                       struct error *err)
{
    struct span stem;
    struct span extension;
    uint32_t index;
    if (!stem_split(span_of(name), &stem, &extension)) {
        stem = span_of(name);
        stem.size -= span_ends_with(stem, TORN_SUFFIX) ? strlen(TORN_SUFFIX) : 0;
    }
    if (!stem_find(tree->volume, folder.index, stem, &index)) {
        if (folder.index == VOLUME_ROOT)
            TRY(demand_item(tree->volume, stem, err));
        if (!stem_find(tree->volume, folder.index, stem, &index))
            return 0;
    }
    for (unsigned step = 0; !*inode && step < step_count(volume_item(tree->volume, index));
         step++) {
        struct entry entry;
        TRY(item_entry(tree, folder.kind, index, step, &entry, err));
        *inode = entry.inode && strcmp(entry.name, name) == 0 ? entry.inode : 0;
    }
    return 0;
}

static uint64_t attachment_inode(const struct tree *tree, uint32_t index)
{
    return inode_of(index,
                    attachment_at(tree, index)->is_folder ? NODE_MODEL_FOLDER : NODE_ATTACHED);
}

int tree_lookup(struct tree *tree, uint64_t folder, const char *name, uint64_t *inode,
                struct error *err)
{
    struct node node = node_of(shown_at(tree, folder));
    uint32_t index;
    *inode = 0;
    for (const struct fixed_entry *fixed = fixed_entries;
         fixed < fixed_entries + COUNT_OF(fixed_entries); fixed++)
        if (strcmp(name, fixed->name) == 0 && has_fixed(tree, folder, fixed, false)) {
            *inode = inode_of(VOLUME_ROOT, fixed->kind);
            return 0;
        }
    if (node.kind == NODE_FOLDER || node.kind == NODE_NPY_FOLDER)
        return lookup_item(tree, node, name, inode, err);
    if (node.kind == NODE_MODEL_FOLDER && model_exists(tree)) {
        TRY(attachments_load(tree, err));
        *inode = attachment_find(tree, node.index, span_of(name), &index)
                     ? attachment_inode(tree, index)
                     : 0;
    }
    return 0;
}

static uint64_t parent_of(const struct tree *tree, uint64_t folder)
{
    struct node node = node_of(folder);
    if (node.index == VOLUME_ROOT)
        return node.kind == NODE_NPY_FOLDER || node.kind == NODE_MODEL_FOLDER
                   ? inode_of(VOLUME_ROOT, NODE_VIEWS_FOLDER)
                   : ROOT_INODE;
    uint32_t parent = node.kind == NODE_MODEL_FOLDER
                          ? attachment_at(tree, node.index)->parent
                          : volume_item(tree->volume, node.index)->parent;
    return inode_of(parent, node.kind) == shown_at(tree, ROOT_INODE) ? ROOT_INODE
                                                                     : inode_of(parent, node.kind);
}

/* Past the fixed entries, an offset is made like an inode number: of an item and a step. One that
 * seekdir(3) made up finds nothing. */
static int next_item(struct tree *tree, struct node folder, uint64_t offset, struct entry *entry,
                     struct error *err)
{
    struct node at = node_of(offset);
    if (at.index == VOLUME_ROOT)
        at = (struct node){folder.index + 1, 0};
    while (!entry->inode && at.index < volume_end(tree->volume, folder.index) &&
           volume_item(tree->volume, at.index)->parent == folder.index) {
        const struct item *item = volume_item(tree->volume, at.index);
        TRY(item_entry(tree, folder.kind, at.index, at.kind, entry, err));
        at = at.kind + 1 < step_count(item) ? (struct node){at.index, at.kind + 1}
                                            : (struct node){item->end, 0};
    }
    entry->next = inode_of(at.index, at.kind);
    return 0;
}

/* Here an offset names the entry that was listed last. */
static int next_attachment(struct tree *tree, struct node folder, uint64_t offset,
                           struct entry *entry, struct error *err)
{
    TRY(attachments_load(tree, err));
    uint32_t last = node_of(offset).index;
    uint32_t index = folder.index == VOLUME_ROOT ? tree->attached.first
                                                 : attachment_at(tree, folder.index)->first_child;
    if (last != VOLUME_ROOT)
        index = last < LIST_COUNT(struct attachment, &tree->attached.list)
                    ? attachment_at(tree, last)->next_sibling
                    : VOLUME_ROOT;
    if (index == VOLUME_ROOT)
        return 0;
    entry->inode = attachment_inode(tree, index);
    entry->next = inode_of(index, 0);
    snprintf(entry->name, sizeof entry->name, "%.*s",
             SPAN_FORMAT(attachment_at(tree, index)->name));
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
    struct node node = node_of(shown_at(tree, folder));
    entry->inode = 0;
    if (offset < FIRST_FIXED_OFFSET)
        return offset ? give_entry(entry, parent_of(tree, folder), "..", offset)
                      : give_entry(entry, folder, ".", offset);
    for (; offset < FIRST_FIXED_OFFSET + COUNT_OF(fixed_entries); offset++) {
        const struct fixed_entry *fixed = &fixed_entries[offset - FIRST_FIXED_OFFSET];
        if (has_fixed(tree, folder, fixed, true))
            return give_entry(entry, inode_of(VOLUME_ROOT, fixed->kind), fixed->name, offset);
    }
    if (node.kind == NODE_FOLDER || node.kind == NODE_NPY_FOLDER)
        return next_item(tree, node, offset, entry, err);
    return node.kind == NODE_MODEL_FOLDER && model_exists(tree)
               ? next_attachment(tree, node, offset, entry, err)
               : 0;
}
