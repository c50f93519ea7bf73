#include "net/place/manifests.h"

#include "codec/cache/offline.h"

/* A listing that may hold a folder's entries. */
struct scope {
    struct span folder;
    bool is_deep;
};

/* From the folder's own listing to the deep one of the root. Returns false after that. */
static bool widen(struct scope *scope)
{
    if (scope->is_deep && !scope->folder.size)
        return false;
    *scope = (struct scope){scope->is_deep ? folder_of(scope->folder) : scope->folder, true};
    return true;
}

static uint64_t key_of(const struct manifests *all, struct scope scope)
{
    return hash_span(all->seed + scope.is_deep, scope.folder);
}

static struct manifest *find(const struct manifests *all, const char *folder)
{
    struct scope scope = {span_of(folder), false};
    struct manifest *found;
    while (!(found = map_find(&all->by_scope, key_of(all, scope))) && widen(&scope))
        continue;
    return found;
}

static int name_note(const struct manifests *all, struct scope scope, struct bytes *out,
                     struct error *err)
{
    bytes_printf(out, "%s %s %.*s", all->depot->address.text, scope.is_deep ? "tree" : "folder",
                 SPAN_FORMAT(scope.folder));
    return bytes_check(out, err);
}

static int recall(const struct manifests *all, const char *folder, struct manifest **out,
                  struct error *err)
{
    AUTO_BYTES struct bytes record = {0};
    struct scope scope = {span_of(folder), false};
    for (;;) {
        AUTO_BYTES struct bytes name = {0};
        TRY(name_note(all, scope, &name, err));
        if (offline_recall(all->cache, bytes_span(&name), &record, err) == 0)
            break;
        if (err->code != ENODATA || !widen(&scope))
            return -1;
    }
    TRY(manifest_new(scope.folder, scope.is_deep, out, err));
    TRY(manifest_replay(*out, bytes_span(&record), err));
    return manifest_finish(*out, err);
}

static int fetch(const struct manifests *all, const char *folder, struct manifest **out,
                 struct error *err)
{
    AUTO_BYTES struct bytes name = {0};
    struct scope scope = {span_of(folder), all->wants_deep && all->depot->lists_deep};
    TRY(manifest_new(scope.folder, scope.is_deep, out, err));
    TRY(all->depot->ops->list(all->depot, *out, err));
    TRY(manifest_finish(*out, err));
    TRY(name_note(all, scope, &name, err));
    return offline_remember(all->cache, bytes_span(&name), bytes_span(&(*out)->record), err);
}

static bool look_up(struct manifests *all, const char *folder, struct manifest_range *out)
{
    LOCK(&all->mutex);
    const struct manifest *manifest = find(all, folder);
    if (manifest)
        *out = manifest_folder(manifest, span_of(folder));
    return manifest;
}

/* No lock is held across the fetch. Of two threads that list one folder, the first counts. */
int manifests_get(struct manifests *all, const char *folder, struct manifest_range *out,
                  struct error *err)
{
    AUTO(manifest_free) struct manifest *new = NULL;
    if (look_up(all, folder, out))
        return 0;
    TRY((all->depot->target ? fetch : recall)(all, folder, &new, err));
    bytes_free(&new->record);
    new->record = (struct bytes){0};
    new->link.key = key_of(all, (struct scope){span_of(new->folder), new->is_deep});
    LOCK(&all->mutex);
    const struct manifest *manifest = find(all, folder);
    if (!manifest) {
        TRY(map_add(&all->by_scope, &new->link, err));
        manifest = TAKE(new);
    }
    *out = manifest_folder(manifest, span_of(folder));
    return 0;
}

void manifests_init(struct manifests *all, struct depot *depot, const struct cache_options *cache)
{
    *all = (struct manifests){depot, cache, .seed = hash_seed()};
    pthread_mutex_init(&all->mutex, NULL);
}

static void discard(void *manifest)
{
    manifest_free(manifest);
}

void manifests_free(struct manifests *all)
{
    map_free(&all->by_scope, discard);
}
