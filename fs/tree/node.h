/* What the files of tree/ share. */
#pragma once

#include "fs/tree/tree.h"

/* These numbers are part of inode numbers. */
enum node_kind {
    NODE_FOLDER = 1, /* Of a composite, or the root. */
    NODE_SIDECAR,
    NODE_NPY_FOLDER,
    NODE_NPY,
    NODE_META_FOLDER,
    NODE_SOURCE_JSON,
    NODE_INDEX_JSONL,
    NODE_STATUS_JSON,
    NODE_VIEWS_FOLDER,
    NODE_MODEL_FOLDER, /* .views/safetensors, or an attached folder. */
    NODE_MODEL,
    NODE_ATTACHED,
    NODE_BUFFER = 256, /* Plus the buffer's number. */
};

enum { NODE_KIND_BITS = 10 };

struct node {
    uint32_t index; /* Of an item or an attachment, or VOLUME_ROOT. */
    unsigned kind;
};

static inline uint64_t inode_of(uint32_t index, unsigned kind)
{
    return (uint64_t)(uint32_t)(index + 1) << NODE_KIND_BITS | kind;
}

static inline struct node node_of(uint64_t inode)
{
    return (struct node){(uint32_t)(inode >> NODE_KIND_BITS) - 1, inode % (1U << NODE_KIND_BITS)};
}

struct attachment {
    struct span name, content;
    uint32_t parent, first_child, next_sibling; /* VOLUME_ROOT for none. */
    bool is_folder;
};

/* The parts that are worked out on first use, each under its own lock. */
struct tree {
    struct volume *volume;
    struct values *values;
    struct tree_options options;

    struct {
        pthread_mutex_t mutex;
        struct bytes
            marks; /* struct pair: an offset in index.jsonl, and the item that starts there. */
        uint32_t count;
        uint64_t size;
    } index;
    struct {
        pthread_mutex_t mutex;
        struct regions *regions;
    } model;
    struct {
        pthread_mutex_t mutex;
        bool ready;
        struct bytes list; /* struct attachment */
        struct table names;
        uint32_t first;
    } attached;
};

/* Each appends a file's content. */
int source_json_content(struct tree *tree, struct regions *out, struct error *err);
int status_json_content(struct tree *tree, struct regions *out, struct error *err);
int index_jsonl_content(struct tree *tree, struct regions *out, struct error *err);
int npy_content(struct tree *tree, uint32_t index, struct regions *out, struct error *err);
/* 0 if the item has no .npy file. */
int npy_size(struct tree *tree, uint32_t index, uint64_t *size, struct error *err);

#define MODEL_NAME "model.safetensors"

/* A model is all tensors at once, so a stream has none until it has ended. */
bool model_exists(const struct tree *tree);
/* The result belongs to the tree. */
int model_content(struct tree *tree, struct regions **out, struct error *err);

/* Must succeed before the others are used. */
int attachments_load(struct tree *tree, struct error *err);
const struct attachment *attachment_at(const struct tree *tree, uint32_t index);
bool attachment_find(const struct tree *tree, uint32_t parent, struct span name, uint32_t *index);
