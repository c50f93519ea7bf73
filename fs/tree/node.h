/* What the files of tree/ share.
 *
 *   branch  a volume in the tree, with what has been worked out about it
 *   door    the lasting number of a folder whose volume can be replaced; it leads to a branch
 *   anchor  either of those, as the high bits of an inode number find it
 *   shelf   a branch's files as a model folder has them, for .views/safetensors and .hurray/files
 *   node    an inode that has been resolved to its branch, and holds that */
#pragma once

#include "codec/readers/window.h"
#include "codec/volume/kept.h"
#include "fs/tree/tree.h"

/* These numbers are part of inode numbers. */
enum node_kind {
    NODE_FOLDER = 1, /* Of a composite, or the top of a volume. */
    NODE_SIDECAR,
    NODE_NPY_FOLDER,
    NODE_NPY,
    NODE_META_FOLDER,
    NODE_SOURCE_JSON,
    NODE_INDEX_JSONL,
    NODE_STATUS_JSON,
    NODE_VIEWS_FOLDER,
    /* The index of these is that of an entry of the shelf. */
    NODE_SHELF_FOLDER, /* .views/safetensors, or a folder in it. */
    NODE_MODEL,        /* A safetensors file that we generate. */
    NODE_SHELF_FILE,
    NODE_LINKED_FILE,
    NODE_FILES_FOLDER, /* .hurray/files, which has those of the shelf that hold no tensors. */
    NODE_ARRIVALS,
    NODE_WINDOW_INDEX, /* index.jsonl from some offset on, which is the rest of the inode number. */
    NODE_BUFFER = 256, /* Plus the buffer's number. */
};

/* A volume's views can be reached through those of its directory too. A folder cannot have two
 * names, so there it has another number. */
enum { NODE_OUTER = 512, NODE_KIND_BITS = 10, NODE_INDEX_BITS = 25 };

/* The files of a safetensors view: those that the volume keeps or attaches, and generated ones. */
struct shelf {
    pthread_mutex_t loading;
    atomic_bool ready;
    struct bytes entries; /* struct shelf_entry */
    struct table names;
    struct short_text model_name;
    uint32_t first;
};

/* What the high bits of an inode number stand for: a branch or a door. */
struct anchor {
    struct map_entry entry; /* The key is that number. */
    _Atomic uint64_t users; /* Held inodes, nodes, and the door or branch above it. */
    bool is_door;
    atomic_bool retired; /* It has left the tree, and is freed when it has no users. */

    /* For tidy.c. */
    struct anchor *next_retired;
    uint64_t swept_at;
    uint8_t sweeps;
    bool dead;
};

/* A volume in the tree. Each thing that is worked out on first use has a mutex of its own, for
 * WAIT_LOCK, so that only those who want the same thing wait for it. */
struct branch {
    struct anchor anchor; /* The first root has number 0. */
    struct tree *tree;
    struct volume *volume;
    struct values *values;
    uint64_t door;       /* The number of its own; 0 for the root's. */
    uint64_t outer_door; /* That of its directory's. */
    struct door **doors; /* By link, made on first use; or NULL. */
    struct shelf shelf;
    pthread_mutex_t flattening;
    struct branch *flat;

    struct {
        pthread_mutex_t measuring;
        pthread_mutex_t mutex; /* For the marks. */
        struct bytes marks;    /* struct pair: an offset in index.jsonl, and the item there. */
        uint32_t count;
        uint64_t size;
    } index;
};

/* The top of a linked volume goes by the number of its door, which a later version of the directory
 * keeps unless the source was replaced. A directory's own door outlasts its branches. */
struct door {
    struct anchor anchor;
    struct link *link;
    struct branch *branch; /* NULL until it is looked into. */
    uint64_t outer;        /* The number of its directory's door. */
    int64_t modified;
    bool has_changed; /* It has had another branch. */
};

struct tree {
    struct tree_options options;
    struct feed *feed; /* Of the root, which then never changes; or NULL. */

    pthread_mutex_t mutex; /* For the rest, and for what doors and branches point to. */
    struct door root;
    struct map anchors;
    uint64_t version;      /* Changes so far. */
    struct bytes segments; /* struct branch *: those of the window that were looked at. */
    struct anchor *retired;
    struct bytes strays; /* struct stray */
};

/* A name that was looked up in a folder after that had left the tree. */
struct stray {
    uint64_t folder, time;
    char name[NAME_MAX + 1];
};

struct node {
    struct branch *branch;
    uint32_t index; /* Of an item or an entry of the shelf, or VOLUME_ROOT. */
    unsigned kind;
    bool outer;
    /* It gives every name that the kernel may have cached: also those that are never listed, and
     * without reading data to see whether they exist. */
    bool every_name;
};

static inline unsigned kind_of(uint64_t inode)
{
    return inode % NODE_OUTER;
}

static inline uint32_t index_of(uint64_t inode)
{
    return (uint32_t)(inode >> NODE_KIND_BITS) % (1U << NODE_INDEX_BITS) - 1;
}

static inline uint64_t number_of(uint32_t index, unsigned kind)
{
    return (uint64_t)(uint32_t)(index + 1) << NODE_KIND_BITS | kind;
}

static inline uint64_t inode_of(uint64_t anchor, uint32_t index, unsigned kind)
{
    return anchor << (NODE_INDEX_BITS + NODE_KIND_BITS) | number_of(index, kind);
}

/* That of an entry of `folder`. */
static inline uint64_t inode_in(struct node folder, uint32_t index, unsigned kind)
{
    return inode_of(folder.branch->anchor.entry.key, index,
                    kind | (folder.outer && kind == folder.kind ? NODE_OUTER : 0));
}

/* That of a door, as a folder or a file of this kind. */
static inline uint64_t door_inode(uint64_t door, unsigned kind)
{
    return inode_of(door, VOLUME_ROOT,
                    kind | (kind == NODE_NPY_FOLDER || kind == NODE_SHELF_FOLDER ? NODE_OUTER : 0));
}

static inline unsigned root_kind(const struct tree *tree)
{
    return tree->options.view == VIEW_NONE  ? NODE_FOLDER
           : tree->options.view == VIEW_NPY ? NODE_NPY_FOLDER
                                            : NODE_SHELF_FOLDER;
}

static inline struct window *window_of(const struct tree *tree)
{
    return tree->feed ? tree->feed->window : NULL;
}

/* With the lock held. */
struct anchor *anchor_of(struct tree *tree, uint64_t inode);
/* Also with the lock held. The branch has one user, and starts retired if its door is. */
int branch_add(struct tree *tree, struct volume *volume, const struct door *door,
               struct branch **out, struct error *err);
/* Also with the lock held. Hands it to tidy.c, unless that has it already. */
void anchor_retire(struct tree *tree, struct anchor *anchor);
/* Leaves alone the anchors that it uses. */
void anchor_free(void *anchor);

/* Holds the branch until node_leave(). A door becomes the top of its target, and a linked file the
 * first of its shelf. */
int node_enter(struct tree *tree, uint64_t inode, struct node *out, struct error *err);
void node_leave(struct node *node);
#define AUTO_NODE __attribute__((cleanup(node_leave)))
/* Whether the inode goes by a door, and so by whichever branch that has. */
bool is_door(uint64_t inode);
/* The inode of a link of this branch, which holds it. */
int link_inode(struct branch *branch, uint32_t link, unsigned kind, uint64_t *out,
               struct error *err);
/* Enters the top of the window's segment that has the first item at or after `position`, as a
 * folder of this kind. Leaves the branch NULL if there is none. */
int segment_enter(struct tree *tree, uint64_t position, unsigned kind, struct node *out,
                  uint32_t *index, struct error *err);
/* The branch itself or, if it has links, one in which they are folders. */
int branch_flatten(struct branch *branch, struct branch **out, struct error *err);

struct tree_listing {
    uint64_t folder;
    struct node node, segment;
};

/* A folder that goes by a door. Its node does not hold the branch. */
struct top {
    uint64_t inode;
    struct node node;
};

static inline struct top top_of(uint64_t inode, struct branch *branch, unsigned kind)
{
    return (struct top){inode, {branch, VOLUME_ROOT, kind, inode & NODE_OUTER, true}};
}

enum { MAX_TOPS = 3 };

/* Those that show this branch, or did. Gives their count. */
size_t door_tops(struct branch *branch, struct top tops[MAX_TOPS]);

/* As tree_lookup(), in the branch that `node` has for `folder`. */
int node_lookup(uint64_t folder, struct node node, const char *name, uint64_t *inode,
                struct error *err);

/* Whether it is a folder that was read as a whole, and so has .hurray/files. */
bool has_own_files(const struct volume *volume);
/* Each appends a file's content. */
int source_json_content(struct branch *root, struct regions *out, struct error *err);
int status_json_content(struct branch *root, struct regions *out, struct error *err);
int index_jsonl_content(struct branch *root, struct regions *out, struct error *err);
int npy_content(struct values *values, uint32_t index, struct regions *out, struct error *err);
/* 0 if the item has no .npy file. */
int npy_size(struct values *values, uint32_t index, uint64_t *size, struct error *err);
/* The result belongs to the tree. */
int model_content(struct node model, struct regions **out, struct error *err);

struct shelf_entry {
    struct span name;
    uint32_t parent, first_child, next_sibling; /* VOLUME_ROOT for none. */
    unsigned kind;
    const struct kept *kept; /* NULL for what is attached, and for the model of unkept tensors. */
    struct span attached;
    uint64_t size;
    pthread_mutex_t generating;
    struct regions *model; /* Once it is generated. */
};

/* A model is all tensors at once, so a stream's shelf is empty until it has ended. */
bool shelf_exists(const struct volume *volume);
/* Must succeed before the others are used. */
int shelf_load(struct branch *branch, struct error *err);
void shelf_free(struct shelf *shelf);
/* `index` must be that of an entry. */
struct shelf_entry *shelf_at(const struct branch *branch, uint32_t index);
/* `parent` is VOLUME_ROOT for the top of the view. */
bool shelf_find(const struct branch *branch, uint32_t parent, struct span name, uint32_t *index);
