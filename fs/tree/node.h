/* What the files of tree/ share. */
#pragma once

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
    NODE_BUFFER = 256, /* Plus the buffer's number. */
};

/* A volume's views can be reached through those of its directory too. A folder cannot have two
 * names, so there it has another number. */
enum { NODE_OUTER = 512, NODE_KIND_BITS = 10, NODE_INDEX_BITS = 25 };

/* The files of a safetensors view: those that the volume keeps or attaches, and generated ones. */
struct shelf {
    pthread_mutex_t mutex;
    bool ready;
    struct bytes entries; /* struct shelf_entry */
    struct table names;
    struct short_text model_name;
    uint32_t first;
};

/* A volume in the tree. Each part that is worked out on first use has its own lock. */
struct branch {
    struct map_entry entry; /* The key is its number, which is 0 for the root. */
    struct volume *volume;
    struct values *values;
    _Atomic uint64_t doors[NODE_SHELF_FOLDER + 1]; /* By kind: the folder that links to it. */
    struct shelf shelf;
    pthread_mutex_t model_mutex, flat_mutex;
    struct branch *flat;
};

struct tree {
    struct branch *root;
    struct tree_options options;
    pthread_mutex_t mutex;
    struct map branches; /* The others. */

    struct {
        pthread_mutex_t mutex;
        struct bytes
            marks; /* struct pair: an offset in index.jsonl, and the item that starts there. */
        uint32_t count;
        uint64_t size;
    } index;
};

struct node {
    struct branch *branch;
    uint32_t index; /* Of an item or an entry of the shelf, or VOLUME_ROOT. */
    unsigned kind;
    bool outer;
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

/* That of an entry of `folder`. */
static inline uint64_t inode_in(struct node folder, uint32_t index, unsigned kind)
{
    return folder.branch->entry.key << (NODE_INDEX_BITS + NODE_KIND_BITS) | number_of(index, kind) |
           (folder.outer && kind == folder.kind ? NODE_OUTER : 0);
}

int branch_new(struct volume *volume, struct branch **out, struct error *err);
void branch_free(void *pointer);
struct node node_of(struct tree *tree, uint64_t inode);
/* The same, but a link becomes the top of its target, and a linked file the first of its shelf. */
int node_follow(struct tree *tree, uint64_t inode, struct node *out, struct error *err);
/* The branch itself or, if it has links, one in which they are folders. */
int branch_flatten(struct tree *tree, struct branch *branch, struct branch **out,
                   struct error *err);

/* Whether it is a folder that was read as a whole, and so has .hurray/files. */
bool has_own_files(const struct volume *volume);
/* Each appends a file's content. */
int source_json_content(struct tree *tree, struct regions *out, struct error *err);
int status_json_content(struct tree *tree, struct regions *out, struct error *err);
int index_jsonl_content(struct tree *tree, struct regions *out, struct error *err);
int npy_content(struct values *values, uint32_t index, struct regions *out, struct error *err);
/* 0 if the item has no .npy file. */
int npy_size(struct values *values, uint32_t index, uint64_t *size, struct error *err);
/* The result belongs to the tree. */
int model_content(struct tree *tree, struct node model, struct regions **out, struct error *err);

struct shelf_entry {
    struct span name;
    uint32_t parent, first_child, next_sibling; /* VOLUME_ROOT for none. */
    unsigned kind;
    const struct kept *kept; /* NULL for what is attached, and for the model of unkept tensors. */
    struct span attached;
    uint64_t size;
    struct regions *model; /* Once it is generated. */
};

/* A model is all tensors at once, so a stream's shelf is empty until it has ended. */
bool shelf_exists(const struct volume *volume);
/* Must succeed before the others are used. */
int shelf_load(struct branch *branch, struct error *err);
void shelf_free(struct shelf *shelf);
struct shelf_entry *shelf_at(const struct branch *branch, uint32_t index);
bool shelf_find(const struct branch *branch, uint32_t parent, struct span name, uint32_t *index);
