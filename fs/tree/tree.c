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
    tree->feed = volume->feed;
    tree->root.anchor.is_door = true;
    tree->root.modified = volume->modified;
    TRY(branch_add(tree, volume, &tree->root, &tree->root.branch, err));
    *out = TAKE(tree);
    return 0;
}

void tree_free(struct tree *tree)
{
    if (!tree)
        return;
    map_free(&tree->anchors, anchor_free);
    bytes_free(&tree->segments);
    bytes_free(&tree->strays);
    free(tree);
}

/* What has once been open to change stays so, as the kernel may hold an older state of it. */
bool tree_is_changing(struct tree *tree, uint64_t inode)
{
    if (kind_of(inode) == NODE_STATUS_JSON || kind_of(inode) == NODE_WINDOW_INDEX ||
        (tree->feed && index_of(inode) == VOLUME_ROOT))
        return true;
    if (!tree_is_folder(inode) || !is_door(inode))
        return false;
    LOCK(&tree->mutex);
    return tree->options.follow || ((struct door *)anchor_of(tree, inode))->has_changed;
}

bool tree_keeps_names(struct tree *tree, uint64_t folder)
{
    if (tree->feed)
        return !window_of(tree) || index_of(folder) != VOLUME_ROOT;
    if (!tree->options.follow || !is_door(folder))
        return true;
    LOCK(&tree->mutex);
    const struct door *door = (struct door *)anchor_of(tree, folder);
    return door != &tree->root && door->branch && door->branch->volume->format != FORMAT_DIRECTORY;
}

bool tree_is_growing(struct tree *tree, uint64_t inode)
{
    return tree->feed &&
           (kind_of(inode) == NODE_INDEX_JSONL || kind_of(inode) == NODE_WINDOW_INDEX);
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

static int window_index_content(struct tree *tree, uint64_t start, struct regions *out,
                                struct error *err)
{
    struct source *index = window_index(window_of(tree));
    return regions_add_slice(out, (struct slice){index, start, index->size - start}, err);
}

static int fill(uint64_t inode, struct node node, struct regions *out, struct error *err)
{
    switch (node.kind) {
    case NODE_SIDECAR:
        return sidecar_content(node, out, err);
    case NODE_NPY:
        return npy_content(node.branch->values, node.index, out, err);
    case NODE_SOURCE_JSON:
        return source_json_content(node.branch, out, err);
    case NODE_INDEX_JSONL:
        return index_jsonl_content(node.branch, out, err);
    case NODE_STATUS_JSON:
        return status_json_content(node.branch, out, err);
    case NODE_WINDOW_INDEX:
        return window_index_content(node.branch->tree, inode >> NODE_KIND_BITS, out, err);
    case NODE_ARRIVALS:
        return 0;
    case NODE_SHELF_FILE:
        return shelved_content(node, out, err);
    default:
        return regions_add_slice(out, buffer_of(node), err);
    }
}

int tree_open(struct tree *tree, uint64_t inode, struct content *out, struct error *err)
{
    AUTO(regions_free) struct regions *regions = NULL;
    AUTO_NODE struct node node = {0};
    TRY(node_enter(tree, inode, &node, err));
    out->borrowed = node.kind == NODE_MODEL;
    if (out->borrowed)
        return model_content(node, &out->regions, err);
    TRY(regions_new(&regions, err));
    TRY(fill(inode, node, regions, err));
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

static int64_t time_of_door(struct tree *tree, uint64_t inode)
{
    LOCK(&tree->mutex);
    return ((struct door *)anchor_of(tree, inode))->modified;
}

int tree_stat(struct tree *tree, uint64_t inode, struct stat *status, struct error *err)
{
    AUTO_NODE struct node node = {0};
    uint64_t size = 0;
    /* A link to a folder is not followed until it is looked into. */
    if (!tree_is_folder(inode) || !is_door(inode))
        TRY(node_enter(tree, inode, &node, err));
    if (!tree_is_folder(inode))
        TRY(file_size(tree, inode, node, &size, err));
    struct timespec time = {.tv_sec = node.branch ? node.branch->volume->modified
                                                  : time_of_door(tree, inode)};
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
