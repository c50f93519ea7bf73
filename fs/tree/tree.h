/* The tree of a mount: names, inodes and the contents of files. An inode number is computed from
 * the volume, the item and the entry's part in it, so nothing is kept for an entry. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "codec/values/values.h"
#include "codec/volume/links.h"

#define ROOT_INODE 1

enum view { VIEW_NONE, VIEW_NPY, VIEW_SAFETENSORS };

struct tree_options {
    enum view view; /* What the root shows. */
    /* Fills in status.json. */
    int (*status)(void *context, json_t *status, struct error *);
    void *context;
    struct witness witness; /* Of a directory's sources that its own files have to do without. */
};

struct tree;

/* Shares the volume. */
int tree_new(struct volume *volume, const struct tree_options *options, struct tree **out,
             struct error *err);
void tree_free(struct tree *tree);
DEFINE_AUTO(tree_free)

/* `*inode` is 0 if there is no such entry. */
int tree_lookup(struct tree *tree, uint64_t folder, const char *name, uint64_t *inode,
                struct error *err);

struct entry {
    uint64_t inode; /* 0 at the end of the folder. */
    uint64_t next;  /* The offset of the entry after it. */
    char name[NAME_MAX + 1];
};

/* The first entry at or after `offset`, which starts at 0 and is stable. */
int tree_next(struct tree *tree, uint64_t folder, uint64_t offset, struct entry *entry,
              struct error *err);
/* Leaves the owner and the permissions to the caller. */
int tree_stat(struct tree *tree, uint64_t inode, struct stat *status, struct error *err);

/* The volume whose content the inode shows, which belongs to the tree. Follows links. */
int tree_volume(struct tree *tree, uint64_t inode, const struct volume **out, struct error *err);

bool tree_is_folder(uint64_t inode);
/* Whether a file's content, or a folder's list of entries, may still change. */
bool tree_is_changing(const struct tree *tree, uint64_t inode);
/* Whether its size takes a pass over all items, or opening a file, to find, so that a listing
 * should not ask. */
bool tree_is_costly(uint64_t inode);

/* What a file holds. It stays as it was when it was opened. */
struct content {
    struct regions *regions;
    bool borrowed; /* From the tree. */
};

int tree_open(struct tree *tree, uint64_t inode, struct content *out, struct error *err);
void content_close(struct content *content);
#define AUTO_CONTENT __attribute__((cleanup(content_close)))

/* Appends the value of an extended attribute; `found` tells if it has one. With a NULL name,
 * appends all names, each with a NUL. */
int tree_attribute(struct tree *tree, uint64_t inode, const char *name, struct bytes *out,
                   bool *found, struct error *err);
