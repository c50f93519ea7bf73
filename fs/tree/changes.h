/* Gives a tree new versions, and frees the old ones. One thread at a time may call these, beside
 * any number that read the tree. */
#pragma once

#include "fs/tree/tree.h"

/* Whoever caches names and inodes, and so holds them. */
struct tree_cache {
    /* Has it ask for the inode's attributes again. Returns whether it has the inode at all. */
    bool (*expire)(void *context, uint64_t inode);
    void (*drop_name)(void *context, uint64_t folder, const char *name);
    /* Forgets the files for which tree_is_gone(), whose content is about to be freed. */
    int (*forget_files)(void *context, struct error *);
    void *context;
};

/* Shares the volume. A folder keeps its inode if it has the same volume as before, or is still a
 * directory. Any other is replaced as a whole. */
int tree_replace(struct tree *tree, struct volume *volume, const struct tree_cache *cache,
                 struct error *err);
/* Has the cache let go of what has left the tree, and frees that once nobody holds it. */
int tree_tidy(struct tree *tree, const struct tree_cache *cache, struct error *err);
/* Whether nobody holds the inode any longer, and its branch is freed or about to be. */
bool tree_is_gone(struct tree *tree, uint64_t inode);
