/* An entry whose path could leave the view, or that clashes with an earlier one, is not shown. */
#include <stdio.h>

#include "codec/foreign/safetensors.h"
#include "codec/volume/kv.h"
#include "fs/tree/node.h"

/* A server without a listing never ends, so its model is what has been named by first use. */
bool shelf_exists(const struct volume *volume)
{
    return !volume->feed || (!volume->feed->window && (!volume->growing || volume->feed->demand));
}

struct shelf_entry *shelf_at(const struct branch *branch, uint32_t index)
{
    return LIST_ITEMS(struct shelf_entry, &branch->shelf.entries) + index;
}

static uint64_t hash_of(const struct branch *branch, uint32_t parent, struct span name)
{
    return hash_span(branch->volume->seed + parent, name);
}

bool shelf_find(const struct branch *branch, uint32_t parent, struct span name, uint32_t *index)
{
    for (struct table_search search = {hash_of(branch, parent, name), 0};
         table_next(&branch->shelf.names, &search, index);)
        if (shelf_at(branch, *index)->parent == parent &&
            span_equal(shelf_at(branch, *index)->name, name))
            return true;
    return false;
}

static int shelve(struct branch *branch, struct span path, struct shelf_entry last,
                  struct error *err)
{
    struct shelf *shelf = &branch->shelf;
    if (!kept_path_is_safe(path))
        return 0;
    for (uint32_t parent = VOLUME_ROOT, index; path.size; parent = index) {
        struct span name = span_split(&path, '/');
        if (parent == VOLUME_ROOT && span_is(name, ".hurray"))
            return 0;
        if (shelf_find(branch, parent, name, &index)) {
            if (shelf_at(branch, index)->kind != NODE_SHELF_FOLDER)
                return 0;
            continue;
        }
        struct shelf_entry new = path.size ? (struct shelf_entry){.kind = NODE_SHELF_FOLDER} : last;
        new.name = name;
        new.parent = parent;
        new.first_child = VOLUME_ROOT;
        new.generating = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
        index = (uint32_t)LIST_COUNT(struct shelf_entry, &shelf->entries);
        REQUIRE(index < MAX_ITEMS, err, "there are more files than the limit of %d", MAX_ITEMS);
        LIST_ADD(&shelf->entries, new);
        TRY(bytes_check(&shelf->entries, err));
        TRY(table_add(&shelf->names, hash_of(branch, parent, name), index, err));
    }
    return 0;
}

static int add_kept(struct branch *branch, const struct kept *file, struct error *err)
{
    static const unsigned kinds[] = {
        [KEPT_FOLDER] = NODE_SHELF_FOLDER,     [KEPT_FILE] = NODE_SHELF_FILE,
        [KEPT_WEIGHTS] = NODE_MODEL,           [KEPT_LINKED_FOLDER] = NODE_SHELF_FOLDER,
        [KEPT_LINKED_FILE] = NODE_LINKED_FILE,
    };
    uint64_t size = file->kind == KEPT_FILE ? kept_size(branch->volume, file) : 0;
    return shelve(branch, file->path,
                  (struct shelf_entry){.kind = kinds[file->kind], .kept = file, .size = size}, err);
}

static bool has_unkept_tensors(const struct volume *volume)
{
    for (uint32_t index = 0; index < volume->count; index++)
        if (!(volume_item(volume, index)->flags & (ITEM_KEPT | ITEM_COMPOSITE)))
            return true;
    return false;
}

/* Tensors that were packed beside a folder must not stand in for its weights, as a loader would
 * have them do under the usual name. */
static int add_extra_model(struct branch *branch, struct error *err)
{
    struct short_text *name = &branch->shelf.model_name;
    bool has_weights = false;
    uint32_t taken;
    LIST_EACH(const struct shelf_entry, entry, &branch->shelf.entries)
        has_weights |=
            entry->parent == VOLUME_ROOT && span_has_suffix(entry->name, SAFETENSORS_SUFFIX);
    snprintf(name->text, sizeof name->text,
             has_weights ? "extra" SAFETENSORS_SUFFIX : SAFETENSORS_MODEL);
    for (unsigned number = 2; shelf_find(branch, VOLUME_ROOT, span_of(name->text), &taken);
         number++)
        snprintf(name->text, sizeof name->text, "extra%u" SAFETENSORS_SUFFIX, number);
    return shelve(branch, span_of(name->text), (struct shelf_entry){.kind = NODE_MODEL}, err);
}

static int add_entries(struct branch *branch, struct error *err)
{
    struct volume *volume = branch->volume;
    struct kv_entry entry;
    struct span path;
    if (!volume->was_folder)
        TRY(shelve(branch, span_of(SAFETENSORS_MODEL), (struct shelf_entry){.kind = NODE_MODEL},
                   err));
    LIST_EACH(const struct kept, file, &volume->kept)
        TRY(add_kept(branch, file, err));
    if (volume->was_folder && has_unkept_tensors(volume))
        TRY(add_extra_model(branch, err));
    for (struct cursor entries = kv_begin(volume_kv(volume)); kv_next(&entries, &entry);)
        if (kv_is_attachment(&entry, &path))
            TRY(shelve(branch, path,
                       (struct shelf_entry){.kind = NODE_SHELF_FILE,
                                            .attached = kv_content(&entry),
                                            .size = kv_content(&entry).size},
                       err));
    return 0;
}

/* Backwards, so that each folder lists its entries in the order in which they came. */
static void link_siblings(struct shelf *shelf)
{
    struct shelf_entry *all = LIST_ITEMS(struct shelf_entry, &shelf->entries);
    shelf->first = VOLUME_ROOT;
    for (size_t index = LIST_COUNT(struct shelf_entry, &shelf->entries); index-- > 0;) {
        uint32_t *first =
            all[index].parent == VOLUME_ROOT ? &shelf->first : &all[all[index].parent].first_child;
        all[index].next_sibling = *first;
        *first = (uint32_t)index;
    }
}

int shelf_load(struct branch *branch, struct error *err)
{
    struct shelf *shelf = &branch->shelf;
    if (shelf->ready)
        return 0;
    WAIT_LOCK(&shelf->loading, UINT64_MAX, err);
    if (shelf->ready)
        return 0;
    shelf_free(shelf); /* What an attempt that failed has left. */
    TRY(add_entries(branch, err));
    link_siblings(shelf);
    shelf->ready = true;
    return 0;
}

void shelf_free(struct shelf *shelf)
{
    LIST_EACH(struct shelf_entry, entry, &shelf->entries)
        regions_free(entry->model);
    bytes_free(&shelf->entries);
    table_free(&shelf->names);
}
