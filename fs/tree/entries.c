#include "fs/tree/entries.h"

#include <stdio.h>

#include "codec/volume/stem.h"

const struct fixed_entry fixed_entries[FIXED_ENTRIES] = {
    {NODE_FOLDER, ".hurray", NODE_META_FOLDER},
    {NODE_FOLDER, ".views", NODE_VIEWS_FOLDER},
    {NODE_META_FOLDER, "source.json", NODE_SOURCE_JSON},
    {NODE_META_FOLDER, "index.jsonl", NODE_INDEX_JSONL},
    {NODE_META_FOLDER, "status.json", NODE_STATUS_JSON},
    {NODE_META_FOLDER, "arrivals", NODE_ARRIVALS},
    {NODE_META_FOLDER, "files", NODE_FILES_FOLDER},
    {NODE_VIEWS_FOLDER, "npy", NODE_NPY_FOLDER},
    {NODE_VIEWS_FOLDER, "safetensors", NODE_SHELF_FOLDER},
};

/* .views is never listed, so that du and cp -r decode nothing; nor is arrivals, for which they
 * would wait. A view's root lists only the view. */
bool has_fixed(uint64_t folder, struct node node, const struct fixed_entry *fixed, bool listing)
{
    const struct volume *volume = node.branch->volume;
    if (node.branch->tree->feed != volume->feed) /* A segment has only its items. */
        return false;
    if (fixed->kind == NODE_META_FOLDER)
        return folder == ROOT_INODE && (node.kind == NODE_FOLDER || !listing);
    /* The root stays the same folder, so a loader needs another that keeps its version. */
    if (fixed->kind == NODE_VIEWS_FOLDER && folder == ROOT_INODE && node.kind == NODE_SHELF_FOLDER)
        return !listing && node.branch->tree->options.follow && volume->format != FORMAT_DIRECTORY;
    if (node.index != VOLUME_ROOT || node.kind != fixed->folder)
        return false;
    if (fixed->kind == NODE_VIEWS_FOLDER)
        return !listing && (!node.branch->door || volume->format != FORMAT_DIRECTORY);
    if (fixed->kind == NODE_ARRIVALS)
        return !listing && volume->feed && volume->feed->await;
    return fixed->kind != NODE_FILES_FOLDER || has_own_files(volume);
}

/* A window's index starts with its first item, so each item that leaves makes it another file. */
uint64_t fixed_inode(struct node folder, unsigned kind)
{
    struct window *window = window_of(folder.branch->tree);
    if (kind == NODE_INDEX_JSONL && window)
        return window_state(window).index_start << NODE_KIND_BITS | NODE_WINDOW_INDEX;
    return is_door(number_of(VOLUME_ROOT, kind)) ? number_of(VOLUME_ROOT, kind)
                                                 : inode_in(folder, VOLUME_ROOT, kind);
}

bool has_items(struct node folder)
{
    return folder.kind == NODE_FOLDER || folder.kind == NODE_NPY_FOLDER;
}

bool has_window(struct node folder)
{
    return has_items(folder) && folder.branch->volume->feed && folder.branch->volume->feed->window;
}

bool has_shelf(struct node folder)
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

unsigned step_count(const struct item *item)
{
    return item->buffer_count + 2U;
}

int item_entry(struct node folder, uint32_t index, unsigned step, struct entry *entry,
               struct error *err)
{
    const struct item *item = volume_item(folder.branch->volume, index);
    struct role extension = {""};
    unsigned kind = 0;
    uint64_t size = 1;
    if (step == item->buffer_count) {
        kind = item->flags & ITEM_COMPOSITE ? folder.kind : 0;
    } else if (step > item->buffer_count && folder.kind == NODE_NPY_FOLDER) {
        if (!folder.every_name)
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
    if (kind && item->flags & ITEM_LINK)
        TRY(link_inode(folder.branch, item->source, kind, &entry->inode, err));
    if (kind)
        snprintf(entry->name, sizeof entry->name, "%s%s%s", stem_of(item).text,
                 *extension.text              ? "."
                 : item->flags & ITEM_DAMAGED ? TORN_SUFFIX
                                              : "",
                 extension.text);
    return 0;
}

int shelved_inode(struct node folder, uint32_t index, uint64_t *inode, struct error *err)
{
    const struct shelf_entry *entry = shelf_at(folder.branch, index);
    bool is_plain = entry->kind == NODE_SHELF_FILE && entry->kept && !entry->kept->part_count;
    if (entry->kept && entry->kept->kind >= KEPT_LINKED_FOLDER)
        return link_inode(folder.branch, entry->kept->source, entry->kind, inode, err);
    if (entry->kind == NODE_SHELF_FOLDER)
        *inode = inode_in(folder, index, folder.kind);
    else if (is_plain || folder.kind == NODE_SHELF_FOLDER)
        *inode = inode_in(folder, index, entry->kind);
    return 0;
}
