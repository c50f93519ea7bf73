/* From a name in a folder to its inode. */
#include <stdio.h>

#include "codec/volume/stem.h"
#include "fs/tree/entries.h"

enum { MAX_STRAYS = 1 << 16 };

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

static int find_entry(uint64_t folder, struct node node, const char *name, struct node *segment,
                      uint64_t *inode, struct error *err)
{
    uint32_t index;
    for (const struct fixed_entry *fixed = fixed_entries; fixed < fixed_entries + FIXED_ENTRIES;
         fixed++)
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
