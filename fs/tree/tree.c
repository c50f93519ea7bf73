/* The tree itself, and what its files hold. */
#include "codec/foreign/sidecar.h"
#include "fs/tree/node.h"

#define PREFERRED_READ (128 * KIB)

int tree_new(struct volume *volume, const struct tree_options *options, struct tree **out,
             struct error *err)
{
    AUTO(tree_free) struct tree *tree = NULL;
    NEW(tree, 1, err);
    tree->options = *options;
    pthread_mutex_init(&tree->mutex, NULL);
    pthread_mutex_init(&tree->index.mutex, NULL);
    TRY(branch_new(volume, &tree->root, err));
    *out = TAKE(tree);
    return 0;
}

void tree_free(struct tree *tree)
{
    if (!tree)
        return;
    bytes_free(&tree->index.marks);
    map_free(&tree->branches, branch_free);
    branch_free(tree->root);
    free(tree);
}

bool tree_is_changing(const struct tree *tree, uint64_t inode)
{
    /* What has once been open to change stays so, as the kernel may hold an older state of it. */
    return kind_of(inode) == NODE_STATUS_JSON ||
           (tree->root->volume->feed && index_of(inode) == VOLUME_ROOT);
}

bool tree_is_costly(uint64_t inode)
{
    unsigned kind = kind_of(inode);
    return kind == NODE_SOURCE_JSON || kind == NODE_INDEX_JSONL || kind == NODE_MODEL ||
           kind == NODE_LINKED_FILE;
}

static int sidecar_content(struct node node, struct regions *out, struct error *err)
{
    AUTO_BYTES struct bytes text = {0};
    TRY(sidecar_write(node.branch->volume, node.index, &text, err));
    return regions_add_bytes(out, bytes_span(&text), err);
}

static int shelved_content(struct node node, struct regions *out, struct error *err)
{
    const struct shelf_entry *entry = shelf_at(node.branch, node.index);
    return entry->kept ? kept_content(node.branch->volume, entry->kept, out, err)
                       : regions_borrow_bytes(out, entry->attached, err);
}

static struct slice buffer_of(struct node node)
{
    const struct volume *volume = node.branch->volume;
    return volume_buffer(volume, volume_item(volume, node.index), node.kind - NODE_BUFFER);
}

static int fill(struct tree *tree, struct node node, struct regions *out, struct error *err)
{
    switch (node.kind) {
    case NODE_SIDECAR:
        return sidecar_content(node, out, err);
    case NODE_NPY:
        return npy_content(node.branch->values, node.index, out, err);
    case NODE_SOURCE_JSON:
        return source_json_content(tree, out, err);
    case NODE_INDEX_JSONL:
        return index_jsonl_content(tree, out, err);
    case NODE_STATUS_JSON:
        return status_json_content(tree, out, err);
    case NODE_SHELF_FILE:
        return shelved_content(node, out, err);
    default:
        return regions_add_slice(out, buffer_of(node), err);
    }
}

int tree_open(struct tree *tree, uint64_t inode, struct content *out, struct error *err)
{
    AUTO(regions_free) struct regions *regions = NULL;
    struct node node;
    TRY(node_follow(tree, inode, &node, err));
    out->borrowed = node.kind == NODE_MODEL;
    if (out->borrowed)
        return model_content(tree, node, &out->regions, err);
    TRY(regions_new(&regions, err));
    TRY(fill(tree, node, regions, err));
    out->regions = TAKE(regions);
    return 0;
}

void content_close(struct content *content)
{
    if (!content->borrowed)
        regions_free(content->regions);
    content->regions = NULL;
}

static int file_size(struct tree *tree, uint64_t inode, struct node node, uint64_t *size,
                     struct error *err)
{
    AUTO_CONTENT struct content content = {0};
    if (node.kind == NODE_NPY)
        return npy_size(node.branch->values, node.index, size, err);
    if (node.kind >= NODE_BUFFER) {
        *size = buffer_of(node).size;
    } else if (node.kind == NODE_SHELF_FILE) {
        *size = shelf_at(node.branch, node.index)->size;
    } else {
        TRY(tree_open(tree, inode, &content, err));
        *size = content.regions->source.size;
    }
    return 0;
}

int tree_stat(struct tree *tree, uint64_t inode, struct stat *status, struct error *err)
{
    struct node node = node_of(tree, inode);
    uint64_t size = 0;
    if (!tree_is_folder(inode)) { /* A link to a folder is not followed until it is looked into. */
        TRY(node_follow(tree, inode, &node, err));
        TRY(file_size(tree, inode, node, &size, err));
    }
    struct timespec time = {.tv_sec = node.branch->volume->modified};
    *status = (struct stat){
        .st_ino = inode,
        .st_mode = tree_is_folder(inode) ? S_IFDIR : S_IFREG,
        .st_nlink = 1, /* For a folder this tells find(1) that subfolders are not counted. */
        .st_size = (off_t)size,
        .st_blksize = PREFERRED_READ,
        .st_blocks = (blkcnt_t)divide_up(size, 512),
        .st_atim = time,
        .st_mtim = time,
        .st_ctim = time,
    };
    return 0;
}
