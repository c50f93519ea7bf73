/* The branches and doors of a tree, and the way from an inode number to one of them. */
#include "fs/tree/node.h"

enum { ANCHOR_BITS = 26 }; /* Which leaves the highest bits of an inode number to FUSE. */

static void branch_free(struct branch *branch)
{
    if (!branch)
        return;
    shelf_free(&branch->shelf);
    branch_free(branch->flat);
    values_free(branch->values);
    volume_close(branch->volume);
    bytes_free(&branch->index.marks);
    free(branch->doors);
    free(branch);
}

DEFINE_AUTO(branch_free)

void anchor_free(void *anchor)
{
    if (!((struct anchor *)anchor)->is_door) {
        branch_free(anchor);
        return;
    }
    link_close(((struct door *)anchor)->link);
    free(anchor);
}

static int branch_new(struct tree *tree, struct volume *volume, struct branch **out,
                      struct error *err)
{
    AUTO(branch_free) struct branch *branch = NULL;
    NEW(branch, 1, err);
    branch->tree = tree;
    branch->volume = volume_share(volume);
    pthread_mutex_init(&branch->shelf.loading, NULL);
    pthread_mutex_init(&branch->flattening, NULL);
    pthread_mutex_init(&branch->index.measuring, NULL);
    pthread_mutex_init(&branch->index.mutex, NULL);
    TRY(values_new(volume, &branch->values, err));
    *out = TAKE(branch);
    return 0;
}

void anchor_retire(struct tree *tree, struct anchor *anchor)
{
    if (atomic_exchange(&anchor->retired, true))
        return;
    anchor->next_retired = tree->retired;
    tree->retired = anchor;
}

/* Its number comes from its place in the tree, so that it hardly depends on what was seen before.
 */
static int anchor_add(struct tree *tree, struct anchor *anchor, uint64_t place, bool retired,
                      struct error *err)
{
    uint64_t number = tree->anchors.count ? hash_number(tree->version, place) : 0;
    REQUIRE(tree->anchors.count < 2 * MAX_ITEMS, err, "more than %d files have been opened",
            MAX_ITEMS);
    for (; tree->anchors.count; number++) {
        number %= (uint64_t)1 << ANCHOR_BITS;
        if (number && !map_find(&tree->anchors, number))
            break;
    }
    anchor->entry.key = number;
    anchor->users = 1;
    TRY(map_add(&tree->anchors, &anchor->entry, err));
    if (retired)
        anchor_retire(tree, anchor);
    return 0;
}

int branch_add(struct tree *tree, struct volume *volume, const struct door *door,
               struct branch **out, struct error *err)
{
    AUTO(branch_free) struct branch *branch = NULL;
    TRY(branch_new(tree, volume, &branch, err));
    branch->door = door->anchor.entry.key;
    branch->outer_door = door->outer;
    TRY(anchor_add(tree, &branch->anchor, branch->door, door->anchor.retired, err));
    *out = TAKE(branch);
    return 0;
}

/* These are in .hurray, and stay the same files whatever the root shows. */
static bool belongs_to_root(uint64_t inode)
{
    unsigned kind = kind_of(inode);
    return inode == ROOT_INODE || kind == NODE_META_FOLDER || kind == NODE_STATUS_JSON ||
           kind == NODE_ARRIVALS || kind == NODE_WINDOW_INDEX;
}

bool is_door(uint64_t inode)
{
    unsigned kind = kind_of(inode);
    return belongs_to_root(inode) ||
           (index_of(inode) == VOLUME_ROOT &&
            (kind == NODE_FOLDER || kind == NODE_LINKED_FILE || inode & NODE_OUTER));
}

struct anchor *anchor_of(struct tree *tree, uint64_t inode)
{
    return belongs_to_root(inode)
               ? &tree->root.anchor
               : map_find(&tree->anchors, inode >> (NODE_INDEX_BITS + NODE_KIND_BITS));
}

void tree_hold(struct tree *tree, uint64_t inode)
{
    LOCK(&tree->mutex);
    anchor_of(tree, inode)->users++;
}

void tree_release(struct tree *tree, uint64_t inode, uint64_t count)
{
    LOCK(&tree->mutex);
    anchor_of(tree, inode)->users -= count;
}

static int add_door(struct branch *branch, struct link *link, struct door **out, struct error *err)
{
    AUTO(free) struct door *door = NULL;
    NEW(door, 1, err);
    door->anchor.is_door = true;
    door->outer = branch->door;
    door->modified = branch->volume->modified;
    TRY(anchor_add(branch->tree, &door->anchor, hash_span(branch->door + link->how, link->name),
                   branch->anchor.retired, err));
    door->link = link_share(link);
    *out = TAKE(door);
    return 0;
}

int link_inode(struct branch *branch, uint32_t link, unsigned kind, uint64_t *out,
               struct error *err)
{
    LOCK(&branch->tree->mutex);
    if (!branch->doors)
        NEW(branch->doors, LIST_COUNT(struct link *, &branch->volume->links), err);
    if (!branch->doors[link])
        TRY(add_door(branch, volume_link(branch->volume, link), &branch->doors[link], err));
    *out = door_inode(branch->doors[link]->anchor.entry.key, kind);
    return 0;
}

/* Holds the inode's branch. If its door has none and its link is not open, shares that instead. */
static int find_branch(struct tree *tree, uint64_t inode, struct branch **branch,
                       struct link **link, struct error *err)
{
    LOCK(&tree->mutex);
    struct anchor *anchor = anchor_of(tree, inode);
    struct door *door = anchor->is_door ? (struct door *)anchor : NULL;
    if (door && !door->branch && !door->link->target) {
        *link = link_share(door->link);
        return 0;
    }
    if (door && !door->branch)
        TRY(branch_add(tree, door->link->target, door, &door->branch, err));
    *branch = door ? door->branch : (struct branch *)anchor;
    (*branch)->anchor.users++;
    return 0;
}

int node_enter(struct tree *tree, uint64_t inode, struct node *out, struct error *err)
{
    *out = (struct node){NULL, is_door(inode) ? VOLUME_ROOT : index_of(inode),
                         inode == ROOT_INODE ? root_kind(tree) : kind_of(inode),
                         .outer = inode & NODE_OUTER};
    while (!out->branch) {
        AUTO(link_close) struct link *link = NULL;
        struct volume *target;
        TRY(find_branch(tree, inode, &out->branch, &link, err));
        if (link)
            TRY(link_follow(link, &target, err));
    }
    /* The view that the root shows, by its other name. */
    out->outer |= inode != ROOT_INODE && !out->branch->door && out->index == VOLUME_ROOT &&
                  out->kind == root_kind(tree);
    if (out->kind != NODE_LINKED_FILE)
        return 0;
    out->kind = NODE_SHELF_FILE;
    out->index = 0;
    return shelf_load(out->branch, err);
}

void node_leave(struct node *node)
{
    if (node->branch)
        node->branch->anchor.users--;
    node->branch = NULL;
}

size_t door_tops(struct branch *branch, struct top tops[MAX_TOPS])
{
    static const unsigned kinds[MAX_TOPS] = {NODE_FOLDER, NODE_NPY_FOLDER, NODE_SHELF_FOLDER};
    if (!branch->door) {
        tops[0] = top_of(ROOT_INODE, branch, root_kind(branch->tree));
        tops[1] = top_of(number_of(VOLUME_ROOT, NODE_META_FOLDER), branch, NODE_META_FOLDER);
        return 2;
    }
    for (size_t i = 0; i < MAX_TOPS; i++)
        tops[i] = top_of(door_inode(branch->door, kinds[i]), branch, kinds[i]);
    return MAX_TOPS;
}

static int branch_of_segment(struct tree *tree, struct volume *segment, struct branch **out,
                             struct error *err)
{
    LIST_EACH(struct branch *, known, &tree->segments)
        if ((*out = *known)->volume == segment)
            return 0;
    tree->version++;
    TRY(branch_add(tree, segment, &tree->root, out, err));
    LIST_ADD(&tree->segments, *out);
    return bytes_check(&tree->segments, err);
}

int segment_enter(struct tree *tree, uint64_t position, unsigned kind, struct node *out,
                  uint32_t *index, struct error *err)
{
    AUTO(volume_close) struct volume *segment = window_find(window_of(tree), position, index);
    struct branch *branch;
    if (!segment)
        return 0;
    LOCK(&tree->mutex);
    TRY(branch_of_segment(tree, segment, &branch, err));
    branch->anchor.users++;
    *out = (struct node){branch, VOLUME_ROOT, .kind = kind};
    return 0;
}

int branch_flatten(struct branch *branch, struct branch **out, struct error *err)
{
    AUTO(volume_close) struct volume *flat = NULL;
    *out = branch;
    if (!branch->volume->links.size)
        return 0;
    WAIT_LOCK(&branch->flattening, UINT64_MAX, err);
    if (!branch->flat) {
        TRY(volume_flatten(branch->volume, &branch->tree->options.witness, &flat, err));
        TRY(branch_new(branch->tree, flat, out, err));
        branch->flat = *out;
    }
    *out = branch->flat;
    return 0;
}

int tree_volume(struct tree *tree, uint64_t inode, struct volume **out, struct error *err)
{
    AUTO_NODE struct node node = {0};
    TRY(node_enter(tree, inode, &node, err));
    struct branch *branch = node.branch;
    if (node.kind == NODE_SOURCE_JSON || node.kind == NODE_INDEX_JSONL || node.kind == NODE_MODEL)
        TRY(branch_flatten(node.branch, &branch, err));
    *out = volume_share(branch->volume);
    return 0;
}
