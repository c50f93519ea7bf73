/* The tree itself, and what its files hold. */
#include "codec/foreign/sidecar.h"
#include "fs/tree/node.h"

#define PREFERRED_READ (128 * KIB)

int tree_new(struct volume *volume, const struct tree_options *options, struct tree **out,
             struct error *err)
{
    AUTO(free) struct tree *tree = NULL;
    NEW(tree, 1, err);
    tree->volume = volume;
    tree->options = *options;
    pthread_mutex_init(&tree->index.mutex, NULL);
    pthread_mutex_init(&tree->model.mutex, NULL);
    pthread_mutex_init(&tree->attached.mutex, NULL);
    TRY(values_new(volume, &tree->values, err));
    *out = TAKE(tree);
    return 0;
}

void tree_free(struct tree *tree)
{
    if (!tree)
        return;
    bytes_free(&tree->index.marks);
    regions_free(tree->model.regions);
    bytes_free(&tree->attached.list);
    table_free(&tree->attached.names);
    values_free(tree->values);
    free(tree);
}

bool tree_is_changing(const struct tree *tree, uint64_t inode)
{
    struct node node = node_of(inode);
    if (node.kind == NODE_STATUS_JSON)
        return true;
    /* What has once been open to change stays so, as the kernel may hold an older state of it. */
    return tree->volume->feed && node.index == VOLUME_ROOT && node.kind != NODE_MODEL;
}

bool tree_is_costly(uint64_t inode)
{
    return node_of(inode).kind == NODE_INDEX_JSONL || node_of(inode).kind == NODE_MODEL;
}

static int sidecar_content(struct tree *tree, uint32_t index, struct regions *out,
                           struct error *err)
{
    AUTO_BYTES struct bytes text = {0};
    TRY(sidecar_write(tree->volume, index, &text, err));
    return regions_add_bytes(out, bytes_span(&text), err);
}

static struct extent buffer_of(const struct tree *tree, struct node node)
{
    return item_buffer(volume_item(tree->volume, node.index), node.kind - NODE_BUFFER);
}

static int fill(struct tree *tree, struct node node, struct regions *out, struct error *err)
{
    switch (node.kind) {
    case NODE_SIDECAR:
        return sidecar_content(tree, node.index, out, err);
    case NODE_NPY:
        return npy_content(tree, node.index, out, err);
    case NODE_SOURCE_JSON:
        return source_json_content(tree, out, err);
    case NODE_INDEX_JSONL:
        return index_jsonl_content(tree, out, err);
    case NODE_STATUS_JSON:
        return status_json_content(tree, out, err);
    case NODE_ATTACHED:
        return regions_add_bytes(out, attachment_at(tree, node.index)->content, err);
    default:
        return regions_add_range(out, tree->volume->source, buffer_of(tree, node).size,
                                 buffer_of(tree, node).offset, err);
    }
}

int tree_open(struct tree *tree, uint64_t inode, struct content *out, struct error *err)
{
    AUTO(regions_free) struct regions *regions = NULL;
    out->borrowed = node_of(inode).kind == NODE_MODEL;
    if (out->borrowed)
        return model_content(tree, &out->regions, err);
    TRY(regions_new(&regions, err));
    TRY(fill(tree, node_of(inode), regions, err));
    out->regions = TAKE(regions);
    return 0;
}

void content_close(struct content *content)
{
    if (!content->borrowed)
        regions_free(content->regions);
    content->regions = NULL;
}

static int file_size(struct tree *tree, uint64_t inode, uint64_t *size, struct error *err)
{
    AUTO_CONTENT struct content content = {0};
    struct node node = node_of(inode);
    if (node.kind == NODE_NPY)
        return npy_size(tree, node.index, size, err);
    if (node.kind >= NODE_BUFFER) {
        *size = buffer_of(tree, node).size;
    } else if (node.kind == NODE_ATTACHED) {
        *size = attachment_at(tree, node.index)->content.size;
    } else {
        TRY(tree_open(tree, inode, &content, err));
        *size = content.regions->source.size;
    }
    return 0;
}

int tree_stat(struct tree *tree, uint64_t inode, struct stat *status, struct error *err)
{
    struct timespec time = {.tv_sec = tree->volume->modified};
    uint64_t size = 0;
    if (!tree_is_folder(inode))
        TRY(file_size(tree, inode, &size, err));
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
