/* Which names a folder has. A lookup and a listing make their entries with the same functions. */
#include <stdio.h>

#include "codec/volume/stem.h"
#include "fs/tree/node.h"

enum { MAX_STRAYS = 1 << 16 };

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
    {NODE_META_FOLDER, "arrivals", NODE_ARRIVALS},
    {NODE_META_FOLDER, "files", NODE_FILES_FOLDER},
    {NODE_VIEWS_FOLDER, "npy", NODE_NPY_FOLDER},
    {NODE_VIEWS_FOLDER, "safetensors", NODE_SHELF_FOLDER},
};

/* .views is never listed, so that du and cp -r decode nothing; nor is arrivals, for which they
 * would wait. A view's root lists only the view. */
static bool has_fixed(uint64_t folder, struct node node, const struct fixed_entry *fixed,
                      bool listing)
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
static uint64_t fixed_inode(struct node folder, unsigned kind)
{
    struct window *window = window_of(folder.branch->tree);
    if (kind == NODE_INDEX_JSONL && window)
        return window_state(window).index_start << NODE_KIND_BITS | NODE_WINDOW_INDEX;
    return is_door(number_of(VOLUME_ROOT, kind)) ? number_of(VOLUME_ROOT, kind)
                                                 : inode_in(folder, VOLUME_ROOT, kind);
}

static bool has_items(struct node folder)
{
    return folder.kind == NODE_FOLDER || folder.kind == NODE_NPY_FOLDER;
}

/* Whether its items are those of the window's segments. */
static bool has_window(struct node folder)
{
    return has_items(folder) && folder.branch->volume->feed && folder.branch->volume->feed->window;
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

static int lookup_in_window(struct node folder, const char *name, struct node *segment,
                            uint64_t *inode, struct error *err)
{
    uint64_t position;
    uint32_t index;
    if (!parse_number(span_at(name, strspn(name, "0123456789")), 10, &position))
        return 0;
    TRY(segment_enter(folder.branch->tree, position, folder.kind, segment, &index, err));
    return segment->branch && volume_item(segment->branch->volume, index)->position == position
               ? lookup_item(*segment, name, inode, err)
               : 0;
}

/* Leaves it 0 if the folder does not show it. */
static int shelved_inode(struct node folder, uint32_t index, uint64_t *inode, struct error *err)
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

static int find_entry(uint64_t folder, struct node node, const char *name, struct node *segment,
                      uint64_t *inode, struct error *err)
{
    uint32_t index;
    for (const struct fixed_entry *fixed = fixed_entries;
         fixed < fixed_entries + COUNT_OF(fixed_entries); fixed++)
        if (strcmp(name, fixed->name) == 0 && has_fixed(folder, node, fixed, false)) {
            *inode = fixed_inode(node, fixed->kind);
            return 0;
        }
    if (has_window(node))
        return lookup_in_window(node, name, segment, inode, err);
    if (has_items(node))
        return lookup_item(node, name, inode, err);
    if (!has_shelf(node))
        return 0;
    TRY(shelf_load(node.branch, err));
    return shelf_find(node.branch, node.index, span_of(name), &index)
               ? shelved_inode(node, index, inode, err)
               : 0;
}

int node_lookup(uint64_t folder, struct node node, const char *name, uint64_t *inode,
                struct error *err)
{
    AUTO_NODE struct node segment = {0};
    *inode = 0;
    TRY(find_entry(folder, node, name, &segment, inode, err));
    if (*inode)
        tree_hold(node.branch->tree, *inode);
    return 0;
}

/* The kernel will cache this name, found or not, and that holds the folder. */
static void note_stray(struct tree *tree, uint64_t folder, const char *name)
{
    struct stray stray = {folder, .time = clock_ms()};
    snprintf(stray.name, sizeof stray.name, "%s", name);
    LOCK(&tree->mutex);
    if (anchor_of(tree, folder)->retired && LIST_COUNT(struct stray, &tree->strays) < MAX_STRAYS)
        LIST_ADD(&tree->strays, stray);
}

int tree_lookup(struct tree *tree, uint64_t folder, const char *name, uint64_t *inode,
                struct error *err)
{
    AUTO_NODE struct node node = {0};
    AUTO_NODE struct node found = {0};
    struct error ignored; /* Whoever looks inside will meet it again. */
    TRY(node_enter(tree, folder, &node, err));
    TRY(node_lookup(folder, node, name, inode, err));
    if (node.branch->anchor.retired)
        note_stray(tree, folder, name);
    /* Whoever changes into it keeps the version of this moment. */
    if (tree->options.follow && *inode && is_door(*inode))
        node_enter(tree, *inode, &found, &ignored);
    return 0;
}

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
    for (; offset < FIRST_NAMED_OFFSET + COUNT_OF(fixed_entries); offset++) {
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
