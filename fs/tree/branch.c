/* The volumes of a tree, and the way from an inode number to one of them. */
#include "fs/tree/node.h"

enum { BRANCH_BITS = 26 }; /* Which leaves the highest bits of an inode number to FUSE. */

DEFINE_AUTO(branch_free)

int branch_new(struct volume *volume, struct branch **out, struct error *err)
{
    AUTO(branch_free) struct branch *branch = NULL;
    NEW(branch, 1, err);
    branch->volume = volume_share(volume);
    pthread_mutex_init(&branch->shelf.mutex, NULL);
    pthread_mutex_init(&branch->model_mutex, NULL);
    pthread_mutex_init(&branch->flat_mutex, NULL);
    TRY(values_new(volume, &branch->values, err));
    *out = TAKE(branch);
    return 0;
}

void branch_free(void *pointer)
{
    struct branch *branch = pointer;
    if (!branch)
        return;
    shelf_free(&branch->shelf);
    branch_free(branch->flat);
    values_free(branch->values);
    volume_close(branch->volume);
    free(branch);
}

struct node node_of(struct tree *tree, uint64_t inode)
{
    struct node node = {tree->root, index_of(inode), kind_of(inode), inode & NODE_OUTER};
    uint64_t number = inode >> (NODE_INDEX_BITS + NODE_KIND_BITS);
    if (number) {
        LOCK(&tree->mutex);
        node.branch = map_find(&tree->branches, number);
    }
    return node;
}

/* Its number comes from its place in the tree, so that it hardly depends on what was seen before.
 */
static int branch_of(struct tree *tree, const struct branch *parent, uint32_t link,
                     struct volume *target, struct branch **out, struct error *err)
{
    AUTO(branch_free) struct branch *new = NULL;
    uint64_t number = hash_number(parent->entry.key, link);
    LOCK(&tree->mutex);
    for (;; number++) {
        number %= (uint64_t)1 << BRANCH_BITS;
        *out = map_find(&tree->branches, number);
        if (*out && (*out)->volume == target)
            return 0;
        if (!*out && number)
            break;
    }
    REQUIRE(tree->branches.count < MAX_ITEMS, err, "more than %d files have been opened",
            MAX_ITEMS);
    TRY(branch_new(target, &new, err));
    new->entry.key = number;
    TRY(map_add(&tree->branches, &new->entry, err));
    *out = TAKE(new);
    return 0;
}

static bool find_link(struct node node, uint32_t *link)
{
    if (node.index == VOLUME_ROOT)
        return false;
    if (node.kind == NODE_FOLDER || node.kind == NODE_NPY_FOLDER) {
        const struct item *item = volume_item(node.branch->volume, node.index);
        *link = item->source;
        return item->flags & ITEM_LINK;
    }
    const struct kept *kept = node.kind == NODE_SHELF_FOLDER || node.kind == NODE_LINKED_FILE
                                  ? shelf_at(node.branch, node.index)->kept
                                  : NULL;
    *link = kept ? kept->source : 0;
    return kept && kept->kind >= KEPT_LINKED_FOLDER;
}

int node_follow(struct tree *tree, uint64_t inode, struct node *out, struct error *err)
{
    struct node door = *out = node_of(tree, inode);
    struct volume *target;
    uint32_t link;
    if (!find_link(door, &link))
        return 0;
    TRY(link_follow(door.branch->volume, link, &target, err));
    TRY(branch_of(tree, door.branch, link, target, &out->branch, err));
    if (door.kind == NODE_LINKED_FILE) {
        *out = (struct node){out->branch, 0, NODE_SHELF_FILE, false};
        return shelf_load(out->branch, err);
    }
    out->branch->doors[door.kind] = inode;
    out->index = VOLUME_ROOT;
    out->outer = door.kind != NODE_FOLDER;
    return 0;
}

int branch_flatten(struct tree *tree, struct branch *branch, struct branch **out, struct error *err)
{
    AUTO(volume_close) struct volume *flat = NULL;
    *out = branch;
    if (!branch->volume->links)
        return 0;
    LOCK(&branch->flat_mutex);
    if (!branch->flat) {
        TRY(volume_flatten(branch->volume, &tree->options.witness, &flat, err));
        TRY(branch_new(flat, &branch->flat, err));
    }
    *out = branch->flat;
    return 0;
}

int tree_volume(struct tree *tree, uint64_t inode, const struct volume **out, struct error *err)
{
    struct node node;
    TRY(node_follow(tree, inode, &node, err));
    if (node.kind == NODE_SOURCE_JSON || node.kind == NODE_INDEX_JSONL || node.kind == NODE_MODEL)
        TRY(branch_flatten(tree, node.branch, &node.branch, err));
    *out = node.branch->volume;
    return 0;
}
