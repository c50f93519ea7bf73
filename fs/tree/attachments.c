/* The files that KV entries attach to the safetensors view. An entry whose path could leave the
 * view, or that clashes with an earlier one, is not shown. */
#include "codec/volume/kv.h"
#include "fs/tree/node.h"

const struct attachment *attachment_at(const struct tree *tree, uint32_t index)
{
    return LIST_ITEMS(struct attachment, &tree->attached.list) + index;
}

static uint64_t hash_of(const struct tree *tree, uint32_t parent, struct span name)
{
    return hash_span(tree->volume->seed + parent, name);
}

bool attachment_find(const struct tree *tree, uint32_t parent, struct span name, uint32_t *index)
{
    for (struct table_search search = {hash_of(tree, parent, name), 0};
         table_next(&tree->attached.names, &search, index);)
        if (attachment_at(tree, *index)->parent == parent &&
            span_equal(attachment_at(tree, *index)->name, name))
            return true;
    return false;
}

static bool is_safe_path(struct span path)
{
    if (!path.size || path.size > 1024 || span_ends_with(path, "/") ||
        memchr(path.data, '\0', path.size))
        return false;
    for (bool first = true; path.size; first = false) {
        struct span name = span_split(&path, '/');
        if (!name.size || name.size > NAME_MAX || span_is(name, ".") || span_is(name, "..") ||
            (first && (span_is(name, MODEL_NAME) || span_is(name, ".hurray"))))
            return false;
    }
    return true;
}

static int attach(struct tree *tree, struct span path, struct span content, struct error *err)
{
    for (uint32_t parent = VOLUME_ROOT, index; path.size; parent = index) {
        struct span name = span_split(&path, '/');
        if (attachment_find(tree, parent, name, &index)) {
            if (!attachment_at(tree, index)->is_folder)
                return 0;
            continue;
        }
        struct attachment new = {name, content, parent, VOLUME_ROOT, VOLUME_ROOT, path.size > 0};
        index = (uint32_t)LIST_COUNT(struct attachment, &tree->attached.list);
        REQUIRE(index < MAX_ITEMS, err, "there are more attached files than the limit of %d",
                MAX_ITEMS);
        LIST_ADD(&tree->attached.list, new);
        TRY(bytes_check(&tree->attached.list, err));
        TRY(table_add(&tree->attached.names, hash_of(tree, parent, name), index, err));
    }
    return 0;
}

/* Backwards, so that each folder lists its entries in the order of the KV section. */
static void link_siblings(struct tree *tree)
{
    struct attachment *all = LIST_ITEMS(struct attachment, &tree->attached.list);
    tree->attached.first = VOLUME_ROOT;
    for (size_t index = LIST_COUNT(struct attachment, &tree->attached.list); index-- > 0;) {
        uint32_t *first = all[index].parent == VOLUME_ROOT ? &tree->attached.first
                                                           : &all[all[index].parent].first_child;
        all[index].next_sibling = *first;
        *first = (uint32_t)index;
    }
}

int attachments_load(struct tree *tree, struct error *err)
{
    struct kv_entry entry;
    LOCK(&tree->attached.mutex);
    if (tree->attached.ready)
        return 0;
    bytes_free(&tree->attached.list); /* Of an attempt that failed. */
    table_free(&tree->attached.names);
    for (struct cursor entries = kv_begin(volume_kv(tree->volume)); kv_next(&entries, &entry);)
        if (entry.type == KV_BYTES && !entry.is_array && span_skip(&entry.key, KV_FILE_PREFIX) &&
            is_safe_path(entry.key))
            TRY(attach(tree, entry.key, kv_content(&entry), err));
    link_siblings(tree);
    tree->attached.ready = true;
    return 0;
}
