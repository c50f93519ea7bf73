/* The tree of a mount: names, inodes and the contents of files. An inode number is computed from
 * the volume, the item and the entry's part in it, so nothing is kept for an entry.
 *
 * Volumes never change, but the root and the folders of a directory can be given new ones; see
 * changes.h. What has left the tree lives on for as long as any of its inodes is held. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "codec/values/values.h"
#include "codec/volume/links.h"

#define ROOT_INODE 1

enum view { VIEW_NONE, VIEW_NPY, VIEW_SAFETENSORS };

struct tree_options {
    enum view view; /* What the root shows. */
    bool follow;    /* It changes all the time. */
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

/* Every inode that is passed to the tree must be held, by the caller or for it. */
void tree_hold(struct tree *tree, uint64_t inode);
void tree_release(struct tree *tree, uint64_t inode, uint64_t count);

/* `*inode` is held, or is 0 if there is no such entry. */
int tree_lookup(struct tree *tree, uint64_t folder, const char *name, uint64_t *inode,
                struct error *err);

/* One pass over one version of a folder. For one thread at a time. */
struct tree_listing;

/* Holds the folder's present version until the listing is freed. */
int tree_list(struct tree *tree, uint64_t folder, struct tree_listing **out, struct error *err);
void tree_listing_free(struct tree_listing *listing);
DEFINE_AUTO(tree_listing_free)
/* Whether its entries may be cached as lookups are. */
bool tree_listing_lasts(const struct tree_listing *listing);

struct entry {
    uint64_t inode; /* 0 at the end of the folder. */
    uint64_t next;  /* The offset of the entry after it. */
    char name[NAME_MAX + 1];
};

enum { FIRST_NAMED_OFFSET = 2 }; /* After "." and "..". */

/* The first entry at or after `offset`, which starts at 0 and is stable. From FIRST_NAMED_OFFSET
 * on, the listing holds it until the next call. */
int tree_next(struct tree_listing *listing, uint64_t offset, struct entry *entry,
              struct error *err);
/* Leaves the owner and the permissions to the caller. */
int tree_stat(struct tree *tree, uint64_t inode, struct stat *status, struct error *err);

/* Shares the volume whose content the inode shows. Follows links. */
int tree_volume(struct tree *tree, uint64_t inode, struct volume **out, struct error *err);

bool tree_is_folder(uint64_t inode);
/* Whether a file's content, or a folder's list of entries, may still change. */
bool tree_is_changing(struct tree *tree, uint64_t inode);
/* Whether a name in this folder keeps its inode, unless tree_replace() says otherwise. */
bool tree_keeps_names(struct tree *tree, uint64_t folder);
/* Whether it is only ever appended to, so that an open file may show more than it did. */
bool tree_is_growing(struct tree *tree, uint64_t inode);
/* Whether its size takes a pass over all items, or opening a file, to find, so that a listing
 * should not ask. */
bool tree_is_costly(uint64_t inode);

/* What a file holds. It stays as it was when it was opened, and needs the inode held. */
struct content {
    struct regions *regions;
    bool borrowed; /* From the tree. */
};

/* Reads no tensor data, unless a view needs that to lay itself out. End it with content_close(). */
int tree_open(struct tree *tree, uint64_t inode, struct content *out, struct error *err);
void content_close(struct content *content);
#define AUTO_CONTENT __attribute__((cleanup(content_close)))

/* .hurray/arrivals has no content. It is read from one of these, which starts zeroed. */
struct arrivals {
    pthread_mutex_t mutex; /* For the caller, if several threads read. */
    uint32_t position;
    size_t taken; /* Of the line. */
    char line[NAME_MAX + 2];
};

bool tree_is_arrivals(uint64_t inode);
/* Appends at most `size` bytes of the names of a live stream's items, one a line. Waits until there
 * is one, and gives none only at the end of the stream. */
int tree_read_arrivals(struct tree *tree, struct arrivals *reader, size_t size, struct bytes *out,
                       struct error *err);

/* Appends the value of an extended attribute; `found` tells if it has one. With a NULL name,
 * appends all names, each with a NUL. */
int tree_attribute(struct tree *tree, uint64_t inode, const char *name, struct bytes *out,
                   bool *found, struct error *err);
