#include "net/place/depot.h"

#include "codec/cache/cached.h"
#include "codec/cache/offline.h"
#include "codec/foreign/safetensors.h"
#include "codec/place/path.h"
#include "codec/place/shards.h"
#include "net/place/filler.h"
#include "net/place/manifests.h"
#include "net/place/summary.h"

enum { FARTHEST_SHARD = 4096 }; /* Entries on either side among which a file's set is sought. */

#define NOT_CACHED "it is not wholly cached"

struct depot_place {
    struct place place;
    struct depot *depot;
    struct manifests manifests;
    char top[PATH_MAX]; /* In the depot. */
    struct source *summary;
    struct filler filler;
    atomic_bool lacks_a_file; /* Offline. */

    pthread_mutex_t mutex; /* For the sources of entries, and this: */
    struct bytes opened;   /* struct source *, borrowed from the entries. */
};

void depot_close(struct depot *depot)
{
    target_close(depot->target);
    depot->ops->close(depot);
}

void opening_free(struct opening *opening)
{
    volume_close(TAKE(opening->volume));
    place_close(TAKE(opening->place));
}

static int fail_absent(struct error *err)
{
    return fail(err, ENOENT, "there is no such file or folder");
}

/* Goes down from the top, so nothing is asked about a folder that is not there. */
static int enter(struct depot_place *self, struct span path, struct manifest_range *out,
                 struct error *err)
{
    TRY(manifests_get(&self->manifests, self->top, out, err));
    while (path.size) {
        char name[PATH_MAX];
        struct span next = span_split(&path, '/');
        TRY(path_format(name, err, "%.*s", SPAN_FORMAT(next)));
        const struct manifest_entry *entry = manifest_find(*out, name);
        if (!entry)
            return fail_absent(err);
        if (!entry->is_folder)
            return fail(err, ENOTDIR, "%s is not a folder", name);
        TRY(manifests_get(&self->manifests, entry->path, out, err));
    }
    return 0;
}

static int add_to_bundle(struct depot_place *self, struct bundle *bundle,
                         struct manifest_entry *entry, struct error *err)
{
    AUTO_REMOTE_FILE struct remote_file file = {0};
    TRY(self->depot->ops->locate(self->depot, entry, &file, err));
    TRY(bytes_check(&file.address, err));
    TRY(bytes_check(&file.label, err));
    return bundle_add(bundle, &file, &entry->source, err);
}

/* Gives the entry its source, and so too the other shards of its set. */
static int make_sources(struct depot_place *self, struct manifest_range folder,
                        struct manifest_entry *entry, struct error *err)
{
    AUTO(bundle_close) struct bundle *bundle = NULL;
    char set[PATH_MAX];
    char other_set[PATH_MAX];
    LOCK(&self->mutex);
    if (entry->source)
        return 0;
    TRY(bundle_new(self->depot->target, &self->place.options, &bundle, err));
    TRY(shard_set_name(entry->name, set, err));
    size_t reach = strcmp(set, entry->name) == 0 ? 0 : FARTHEST_SHARD;
    struct manifest_entry *end = entry + min_u64(reach + 1, (size_t)(folder.end - entry));
    for (struct manifest_entry *other = entry - min_u64(reach, (size_t)(entry - folder.first));
         other < end; other++) {
        TRY(shard_set_name(other->name, other_set, err));
        if (!other->source && !other->is_folder && !other->flaw && strcmp(set, other_set) == 0)
            TRY(add_to_bundle(self, bundle, other, err));
    }
    return 0;
}

/* Offline, a file that is whole also stays so. */
static bool is_at_hand(struct depot_place *self, struct manifest_entry *entry)
{
    struct slice slice = bundled_slice(entry->source);
    if (self->depot->target)
        return true;
    LOCK(&self->mutex);
    entry->is_cached = entry->is_cached ||
                       cached_keep_whole(slice.source, (struct extent){slice.offset, slice.size});
    self->lacks_a_file = self->lacks_a_file || !entry->is_cached;
    return entry->is_cached;
}

static struct stamp stamp_of(const struct manifest_entry *entry)
{
    uint64_t identity = hash_span(entry->size, span_of(entry->tag));
    return entry->is_folder ? (struct stamp){0} : (struct stamp){identity, identity};
}

static int depot_list(struct place *place, const char *folder, struct place_listing *out,
                      struct error *err)
{
    struct depot_place *self = (struct depot_place *)place;
    struct manifest_range range;
    TRY(enter(self, span_of(folder), &range, err));
    for (struct manifest_entry *entry = range.first; entry != range.end; entry++) {
        struct place_entry shown = {entry->name, entry->is_folder, .flaw = entry->flaw};
        if (!place_wants(place, folder, entry->name, out))
            continue;
        if (!self->depot->target && !entry->is_folder && !entry->flaw) {
            TRY(make_sources(self, range, entry, err));
            shown.flaw = is_at_hand(self, entry) ? NULL : NOT_CACHED;
        }
        if (out->stamped && !entry->is_folder) {
            shown.stamp = stamp_of(entry);
            shown.size = entry->size;
        }
        out->modified = entry->modified > out->modified ? entry->modified : out->modified;
        TRY(place_listing_add(out, shown, err));
    }
    return 0;
}

static int note_opened(struct depot_place *self, struct manifest_entry *entry, struct error *err)
{
    LOCK(&self->mutex);
    if (entry->was_opened)
        return 0;
    entry->was_opened = true;
    summary_add(self->summary, entry->source);
    LIST_ADD(&self->opened, entry->source);
    return bytes_check(&self->opened, err);
}

static int depot_open(struct place *place, const char *path, struct opened *out, struct error *err)
{
    struct depot_place *self = (struct depot_place *)place;
    struct manifest_range range;
    TRY(enter(self, folder_of(span_of(path)), &range, err));
    struct manifest_entry *entry = manifest_find(range, path_basename(path));
    if (!entry)
        return fail_absent(err);
    if (entry->is_folder || entry->flaw)
        return entry->flaw ? fail_invalid(err, "%s", entry->flaw)
                           : fail(err, EISDIR, "this is a folder, not a file");
    TRY(make_sources(self, range, entry, err));
    if (!is_at_hand(self, entry))
        return fail_not_cached(err);
    TRY(note_opened(self, entry, err));
    out->source = source_share(entry->source);
    out->modified = entry->modified;
    out->version = bundled_identity(entry->source);
    out->stamp = stamp_of(entry);
    return 0;
}

static void depot_place_close(struct place *place)
{
    struct depot_place *self = (struct depot_place *)place;
    filler_stop(&self->filler);
    source_close(self->summary);
    manifests_free(&self->manifests);
    bytes_free(&self->opened);
    depot_close(self->depot);
    free(self);
}

static const struct place_ops depot_place_ops = {depot_list, depot_open, depot_place_close};

static int take_file(struct place *place, const char *path, struct filler *filler,
                     struct error *err)
{
    AUTO_OPENED struct opened file = OPENED_NONE;
    TRY(place_open(place, path, &file, err));
    return filler_take(filler, bundled_slice(file.source), err);
}

/* Many a model has its weights in other formats as well, which had better come last. */
enum turn { TURN_OF_WEIGHTS, TURN_OF_FILES, TURN_OF_FOLDERS, TURNS };

static enum turn turn_of(const struct place_entry *entry)
{
    if (entry->is_folder)
        return TURN_OF_FOLDERS;
    return span_has_suffix(span_of(entry->name), SAFETENSORS_SUFFIX) ? TURN_OF_WEIGHTS
                                                                     : TURN_OF_FILES;
}

static int walk_folder(struct place *place, const char *folder, struct filler *filler,
                       struct error *err)
{
    AUTO_PLACE_LISTING struct place_listing listing = PLACE_LISTING_NONE;
    char path[PATH_MAX];
    TRY(place_list(place, folder, &listing, err));
    for (enum turn turn = 0; turn < TURNS; turn++)
        LIST_EACH(const struct place_entry, entry, &listing.entries) {
            if (entry->flaw || turn_of(entry) != turn)
                continue;
            TRY(path_join(path, folder, entry->name, err));
            TRY((entry->is_folder ? walk_folder : take_file)(place, path, filler, err));
        }
    return 0;
}

static int walk_everything(struct place *place, struct filler *filler, struct error *err)
{
    return walk_folder(place, "", filler, err);
}

/* For one file or set, after which nothing more is opened. */
static int walk_opened(struct place *place, struct filler *filler, struct error *err)
{
    LIST_EACH(struct source *, file, &((struct depot_place *)place)->opened)
        TRY(filler_take(filler, bundled_slice(*file), err));
    return 0;
}

/* An empty file gives status.json its keys before any other has been opened. */
static int start_summary(struct depot_place *self, struct error *err)
{
    AUTO(bundle_close) struct bundle *bundle = NULL;
    AUTO(source_close) struct source *nothing = NULL;
    TRY(summary_new(&self->summary, err));
    TRY(bundle_new(self->depot->target, &self->place.options, &bundle, err));
    TRY(bundle_add(bundle, &(struct remote_file){0}, &nothing, err));
    summary_add(self->summary, nothing);
    return 0;
}

/* Only the listing of the folder around it tells whether a path is a file. */
static int find_top(struct depot_place *self, const char *path, bool *is_file, struct error *err)
{
    struct manifest_range range;
    struct span around = folder_of(span_of(path));
    TRY(path_format(self->top, err, "%.*s", SPAN_FORMAT(around)));
    if (*path) {
        TRY(manifests_get(&self->manifests, self->top, &range, err));
        const struct manifest_entry *entry = manifest_find(range, path_basename(path));
        if (!entry)
            return fail(err, ENOENT, "there is no '%s'; leave it out to see what there is", path);
        if ((*is_file = !entry->is_folder))
            return 0;
    }
    self->manifests.wants_deep = true;
    return path_format(self->top, err, "%s", path);
}

/* A model whose weights are not cached would otherwise be said to lack them. */
static int read_top(struct depot_place *self, struct opening *opening, struct error *err)
{
    int result = place_read(&self->place, opening->before, &opening->volume, err);
    if (self->lacks_a_file && (result != 0 ? err->code == EBADMSG : !opening->volume->count))
        return fail_not_cached(err);
    return result;
}

int depot_read(struct depot *depot, const char *path, struct opening *opening, struct error *err)
{
    AUTO(depot_close) struct depot *owned = depot;
    struct depot_place *self;
    bool is_file = false;
    NEW(self, 1, err);
    self->place = (struct place){&depot_place_ops, 1, *opening->options,
                                 .concurrency = REMOTE_CONCURRENCY, .judges_by_name = true};
    self->depot = TAKE(owned);
    manifests_init(&self->manifests, depot, &self->place.options.cache);
    pthread_mutex_init(&self->mutex, NULL);
    opening->place = &self->place;
    TRY(start_summary(self, err));
    TRY(find_top(self, path, &is_file, err));
    TRY(is_file ? place_read_file(&self->place, path_basename(path), &opening->volume, err)
                : read_top(self, opening, err));
    summary_attach(self->summary, opening->volume);
    LIST_EACH(struct source *, file, &self->opened)
        if (opening->volume->format != FORMAT_DIRECTORY)
            bundled_settle(*file);
    self->filler.place = &self->place;
    self->filler.walk = is_file ? walk_opened : walk_everything;
    return filler_run(&self->filler, err);
}
