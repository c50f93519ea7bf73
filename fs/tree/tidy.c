/* Frees what has left the tree. The kernel holds an inode for as long as it has a name for it or in
 * it, and keeps names that nobody uses until memory is short. Dropping a folder's name drops those
 * in it, unless they are in use; so those, and later ones, are dropped one by one. */
#include "fs/tree/changes.h"
#include "fs/tree/node.h"

/* A lookup that is under way makes its name a moment later. */
enum { SWEEPS = 2, SETTLING_MS = 200 };

static void retire_segments(struct tree *tree)
{
    LOCK(&tree->mutex);
    struct branch **all = LIST_ITEMS(struct branch *, &tree->segments);
    size_t kept = 0;
    for (size_t i = 0; i < LIST_COUNT(struct branch *, &tree->segments); i++) {
        if (window_has_segment(window_of(tree), all[i]->volume)) {
            all[kept++] = all[i];
            continue;
        }
        anchor_retire(tree, &all[i]->anchor);
        all[i]->anchor.users--;
    }
    tree->segments.size = kept * sizeof(struct branch *);
}

/* With `is_shared`, the folder has gone on to another branch, whose names must stay. */
static int sweep_folder(struct top folder, bool is_shared, const struct tree_cache *cache,
                        struct error *err)
{
    struct tree_listing listing = {folder.inode, .node = folder.node};
    if (!cache->expire(cache->context, folder.inode))
        return 0;
    for (struct entry entry = {.next = FIRST_NAMED_OFFSET};;) {
        AUTO_NODE struct node inner = {0};
        TRY(interrupt_check(err));
        TRY(tree_next(&listing, entry.next, &entry, err));
        if (!entry.inode)
            return 0;
        if (tree_is_folder(entry.inode) && !is_door(entry.inode)) {
            TRY(node_enter(folder.node.branch->tree, entry.inode, &inner, err));
            inner.every_name = true;
            TRY(sweep_folder((struct top){entry.inode, inner}, false, cache, err));
        }
        if (!is_shared)
            cache->drop_name(cache->context, folder.inode, entry.name);
    }
}

/* Its names are in the root's folders, and no other segment has them. */
static int sweep_segment(struct branch *segment, const struct tree_cache *cache, struct error *err)
{
    unsigned kind = root_kind(segment->tree);
    TRY(sweep_folder(top_of(ROOT_INODE, segment, kind), false, cache, err));
    return kind == NODE_FOLDER ? sweep_folder(top_of(number_of(VOLUME_ROOT, NODE_NPY_FOLDER),
                                                     segment, NODE_NPY_FOLDER),
                                              false, cache, err)
                               : 0;
}

static bool door_has_left(const struct branch *branch)
{
    LOCK(&branch->tree->mutex);
    const struct door *door = branch->door ? map_find(&branch->tree->anchors, branch->door) : NULL;
    return door && door->anchor.is_door && door->anchor.retired && door->branch == branch;
}

static int sweep_branch(struct branch *branch, const struct tree_cache *cache, struct error *err)
{
    struct top tops[MAX_TOPS];
    if (window_of(branch->tree))
        return sweep_segment(branch, cache, err);
    for (size_t i = 0, count = door_tops(branch, tops); i < count; i++)
        TRY(sweep_folder(tops[i], !door_has_left(branch), cache, err));
    return 0;
}

static struct anchor *first_retired(struct tree *tree)
{
    LOCK(&tree->mutex);
    return tree->retired;
}

static int sweep(struct tree *tree, const struct tree_cache *cache, struct error *err)
{
    for (struct anchor *anchor = first_retired(tree); anchor; anchor = anchor->next_retired) {
        if (anchor->is_door || !anchor->users || anchor->sweeps == SWEEPS ||
            clock_ms() < anchor->swept_at + SETTLING_MS)
            continue;
        anchor->sweeps++;
        anchor->swept_at = clock_ms();
        TRY(sweep_branch((struct branch *)anchor, cache, err));
    }
    return 0;
}

static void take_strays(struct tree *tree, struct bytes *out)
{
    LOCK(&tree->mutex);
    LIST_EACH(const struct stray, stray, &tree->strays) {
        if (clock_ms() < stray->time + SETTLING_MS)
            break;
        LIST_ADD(out, *stray);
    }
    tree->strays.size -= out->size;
    if (out->size)
        memmove(tree->strays.data, tree->strays.data + out->size, tree->strays.size);
}

/* Returns whether there are any. */
static bool mark_dead(struct tree *tree)
{
    bool any = false;
    LOCK(&tree->mutex);
    for (struct anchor *anchor = tree->retired; anchor; anchor = anchor->next_retired)
        any |= anchor->dead = !anchor->users;
    return any;
}

static void release_inner(struct anchor *anchor)
{
    const struct branch *branch = (struct branch *)anchor;
    if (anchor->is_door) {
        if (((struct door *)anchor)->branch)
            ((struct door *)anchor)->branch->anchor.users--;
        return;
    }
    for (size_t i = 0; branch->doors && i < LIST_COUNT(struct link *, &branch->volume->links); i++)
        if (branch->doors[i])
            branch->doors[i]->anchor.users--;
}

static struct anchor *take_dead(struct tree *tree)
{
    struct anchor *dead = NULL;
    LOCK(&tree->mutex);
    for (struct anchor **link = &tree->retired, *anchor; (anchor = *link);) {
        if (!anchor->dead) {
            link = &anchor->next_retired;
            continue;
        }
        *link = anchor->next_retired;
        map_remove(&tree->anchors, &anchor->entry);
        release_inner(anchor);
        anchor->next_retired = dead;
        dead = anchor;
    }
    return dead;
}

int tree_tidy(struct tree *tree, const struct tree_cache *cache, struct error *err)
{
    AUTO_BYTES struct bytes strays = {0};
    retire_segments(tree);
    take_strays(tree, &strays);
    LIST_EACH(const struct stray, stray, &strays)
        cache->drop_name(cache->context, stray->folder, stray->name);
    while (mark_dead(tree)) {
        TRY(cache->forget_files(cache->context, err));
        for (struct anchor *anchor = take_dead(tree), *next; anchor; anchor = next) {
            next = anchor->next_retired;
            anchor_free(anchor);
        }
    }
    return sweep(tree, cache, err);
}

bool tree_is_gone(struct tree *tree, uint64_t inode)
{
    LOCK(&tree->mutex);
    const struct anchor *anchor = anchor_of(tree, inode);
    return !anchor || anchor->dead;
}
