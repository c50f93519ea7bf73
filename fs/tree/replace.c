/* A new version of the root, and of the directories in it. */
#include "fs/tree/changes.h"
#include "fs/tree/node.h"

static uint64_t hash_of(const struct link *link)
{
    return hash_span(link->how, link->name);
}

static bool is_directory(const struct volume *volume)
{
    return volume && volume->format == FORMAT_DIRECTORY;
}

static bool goes_on(const struct link *old, const struct link *new)
{
    return old == new || (span_equal(old->name, new->name) && old->target &&
                          (old->target == new->target ||
                           (is_directory(old->target) && is_directory(new->target))));
}

static void retire_door(struct tree *tree, struct door *door);

/* With the lock held. The doors in `kept` go on, unless that is NULL. */
static void retire_branch(struct tree *tree, struct branch *branch, const bool *kept)
{
    anchor_retire(tree, &branch->anchor);
    for (size_t i = 0; branch->doors && i < LIST_COUNT(struct link *, &branch->volume->links); i++)
        if (branch->doors[i] && !(kept && kept[i]))
            retire_door(tree, branch->doors[i]);
}

static void retire_door(struct tree *tree, struct door *door)
{
    anchor_retire(tree, &door->anchor);
    if (door->branch)
        retire_branch(tree, door->branch, NULL);
}

/* With the lock held. Returns whether the new branch has a link that the door can lead to. */
static bool carry_door(struct door *door, struct branch *new, const struct table *links)
{
    uint32_t number;
    for (struct table_search search = {hash_of(door->link), 0};
         table_next(links, &search, &number);) {
        struct link *link = volume_link(new->volume, number);
        if (new->doors[number] || !goes_on(door->link, link))
            continue;
        link_close(door->link); /* The old volume still has it. */
        door->link = link_share(link);
        door->anchor.users++;
        new->doors[number] = door;
        return true;
    }
    return false;
}

/* Gives the door's hold on the old branch to `old`. */
static int swap_branch(struct tree *tree, struct door *door, struct volume *volume,
                       const struct table *links, struct node *old, struct error *err)
{
    AUTO(free) struct door **doors = NULL;
    AUTO(free) bool *kept = NULL;
    struct branch *new;
    LOCK(&tree->mutex);
    size_t old_count = LIST_COUNT(struct link *, &door->branch->volume->links);
    NEW(doors, LIST_COUNT(struct link *, &volume->links), err);
    NEW(kept, old_count, err);
    tree->version++;
    TRY(branch_add(tree, volume, door, &new, err));
    new->doors = TAKE(doors);
    old->branch = door->branch;
    for (size_t i = 0; old->branch->doors && i < old_count; i++)
        kept[i] = old->branch->doors[i] && carry_door(old->branch->doors[i], new, links);
    retire_branch(tree, old->branch, kept);
    door->branch = new;
    door->modified = volume->modified;
    door->has_changed = true;
    return 0;
}

/* Drops the names in `one` that `other` lacks or, if `or_differs`, has for something else. */
static int drop_differences(uint64_t folder, struct node one, struct node other, bool or_differs,
                            const struct tree_cache *cache, struct error *err)
{
    struct tree_listing listing = {folder, .node = one};
    for (struct entry entry = {.next = FIRST_NAMED_OFFSET};;) {
        uint64_t inode;
        TRY(interrupt_check(err));
        TRY(tree_next(&listing, entry.next, &entry, err));
        if (!entry.inode)
            return 0;
        TRY(node_lookup(folder, other, entry.name, &inode, err));
        if (inode)
            tree_release(one.branch->tree, inode, 1);
        if (!inode || (or_differs && inode != entry.inode))
            cache->drop_name(cache->context, folder, entry.name);
    }
}

static int tell_cache(struct branch *old, struct branch *new, const struct tree_cache *cache,
                      struct error *err)
{
    struct top tops[MAX_TOPS];
    for (size_t i = 0, count = door_tops(old, tops); i < count; i++) {
        struct node after = tops[i].node;
        after.branch = new;
        if (!cache->expire(cache->context, tops[i].inode))
            continue;
        TRY(drop_differences(tops[i].inode, tops[i].node, after, true, cache, err));
        TRY(drop_differences(tops[i].inode, after, tops[i].node, false, cache, err));
    }
    return 0;
}

/* Gives the door of this link if it has a branch, and that is of another volume. */
static struct door *outdated_door(const struct branch *branch, size_t link)
{
    LOCK(&branch->tree->mutex);
    struct door *door = branch->doors[link];
    return door && door->branch && door->branch->volume != door->link->target ? door : NULL;
}

static int advance(struct tree *tree, struct door *door, struct volume *volume,
                   const struct tree_cache *cache, struct error *err)
{
    AUTO_TABLE struct table links = {0};
    AUTO_NODE struct node old = {0};
    uint32_t count = (uint32_t)LIST_COUNT(struct link *, &volume->links);
    for (uint32_t number = 0; number < count; number++)
        TRY(table_add(&links, hash_of(volume_link(volume, number)), number, err));
    TRY(swap_branch(tree, door, volume, &links, &old, err));
    for (uint32_t number = 0; number < count; number++) {
        struct door *inner = outdated_door(door->branch, number);
        if (inner)
            TRY(advance(tree, inner, inner->link->target, cache, err));
    }
    return tell_cache(old.branch, door->branch, cache, err);
}

int tree_replace(struct tree *tree, struct volume *volume, const struct tree_cache *cache,
                 struct error *err)
{
    return volume == tree->root.branch->volume ? 0 : advance(tree, &tree->root, volume, cache, err);
}
