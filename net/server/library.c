#include "net/server/library.h"

#include <stdio.h>
#include <sys/stat.h>

#include "codec/place/folder.h"
#include "codec/place/local.h"
#include "codec/place/weights.h"
#include "codec/volume/fold.h"
#include "net/server/store.h"

enum { MAX_OPEN_VOLUMES = 256 };

static void offer_free(struct offer *offer)
{
    values_free(offer->values);
    volume_close(offer->volume);
    volume_close(offer->shown);
    bytes_free(&offer->records);
    free(offer);
}

void offer_release(struct offer *offer)
{
    pthread_mutex_lock(&offer->library->mutex);
    bool last = --offer->references == 0;
    pthread_mutex_unlock(&offer->library->mutex);
    if (last)
        offer_free(offer);
}

/* Shares the volume. */
static int offer_new(struct library *library, struct span id, struct volume *volume,
                     struct offer **out, struct error *err)
{
    AUTO(offer_release) struct offer *offer = allocate_zeroed(1, sizeof *offer + id.size + 1);
    if (!offer)
        return fail_memory(err);
    offer->library = library;
    offer->references = 1;
    offer->shown = volume_share(volume);
    snprintf(offer->id, id.size + 1, "%.*s", SPAN_FORMAT(id));
    TRY(volume_fold(volume, &offer->volume, err));
    TRY(values_new(offer->volume, &offer->values, err));
    *out = TAKE(offer);
    return 0;
}

static struct offer *find_open(struct library *library, struct span id, struct span version)
{
    LOCK(&library->mutex);
    for (struct offer **link = &library->offers, *offer; (offer = *link); link = &offer->next)
        if (span_is(id, offer->id) && span_is(version, offer->volume->version.text)) {
            *link = offer->next;
            offer->next = library->offers;
            library->offers = offer;
            offer->references++;
            return offer;
        }
    return NULL;
}

/* The list holds a reference. The file's older version leaves it, or else the least used volume. */
static struct offer *remember(struct library *library, struct offer *offer)
{
    LOCK(&library->mutex);
    offer->references++;
    offer->next = library->offers;
    library->offers = offer;
    size_t count = 1;
    for (struct offer **link = &offer->next, *other; (other = *link); link = &other->next)
        if (++count > MAX_OPEN_VOLUMES || strcmp(other->id, offer->id) == 0) {
            *link = other->next;
            return other;
        }
    return NULL;
}

static int fail_unknown(struct error *err)
{
    return fail(err, ENOENT, "there is no such item");
}

/* Where an id leads. */
struct target {
    struct place *place;
    char path[PATH_MAX];
    struct opened file;
    struct place_listing folder; /* Instead of the file. */
};

static void target_free(struct target *target)
{
    opened_free(&target->file);
    place_listing_free(&target->folder);
}

#define AUTO_TARGET __attribute__((cleanup(target_free)))
#define TARGET_NONE                                                                                \
    {                                                                                              \
        .file = OPENED_NONE, .folder = PLACE_LISTING_NONE                                          \
    }

static bool parse_id(const struct library *library, struct span id, struct target *target)
{
    struct error ignored;
    target->place = library->served;
    if (!id.size)
        return path_join(target->path, library->file, "", &ignored) == 0 && target->place;
    if (span_skip(&id, STORED_PREFIX))
        return (target->place = library->stored) && store_file_of(id, target->path, &ignored) == 0;
    return target->place && !*library->file && span_skip(&id, SERVED_PREFIX) && id.size &&
           *id.data != '.' && *id.data != '/' && !memchr(id.data, '\0', id.size) &&
           path_format(target->path, &ignored, "%.*s", SPAN_FORMAT(id)) == 0 &&
           !strstr(target->path, "/.");
}

/* Whether a path is absent or out of reach is none of the client's business. */
static int open_target(const struct library *library, struct span id, struct target *target,
                       struct error *err)
{
    if (!parse_id(library, id, target))
        return fail_unknown(err);
    if (place_open(target->place, target->path, &target->file, err) == 0)
        return 0;
    bool absent = err->code == ENOENT || err->code == ENOTDIR || err->code == ELOOP ||
                  err->code == ENAMETOOLONG;
    return absent ? fail_unknown(err) : -1;
}

static int examine_model(const struct library *library, struct target *target, struct error *err)
{
    struct place *place = target->place;
    if (place != library->served || *library->file || !has_model_marker(place, target->path))
        return fail(err, EISDIR, "this is a directory");
    TRY(place_list(place, target->path, &target->folder, err));
    if (!is_model_folder(place, target->path, &target->folder))
        return fail(err, EISDIR, "this is a directory");
    return folder_version(place, target->path, &target->file.version, err);
}

int library_offer(struct library *library, struct span id, struct span generation,
                  struct offer **out, struct error *err)
{
    AUTO_TARGET struct target target = TARGET_NONE;
    AUTO(volume_close) struct volume *volume = NULL;
    if (library->fixed && !id.size) {
        LOCK(&library->mutex);
        (*out = library->fixed)->references++;
        return 0;
    }
    if (open_target(library, id, &target, err) != 0) {
        if (err->code != EISDIR)
            return -1;
        if (generation.size && (*out = find_open(library, id, generation)))
            return 0;
        TRY(examine_model(library, &target, err));
    }
    struct span version = span_of(target.file.version.text);
    if ((*out = find_open(library, id, version)))
        return 0;

    /* One at a time, or a thousand clients would each read the same large index. */
    LOCK(&library->opening);
    if ((*out = find_open(library, id, version)))
        return 0;
    TRY(target.file.source ? volume_read(&target.file, span_of(path_basename(target.path)),
                                         &target.place->options, &volume, err)
                           : folder_read(target.place, target.path, &target.folder, &volume, err));
    TRY(offer_new(library, id, volume, out, err));
    AUTO(offer_release) struct offer *displaced = remember(library, *out);
    return 0;
}

static void make_id(const char *prefix, struct span name, struct bytes *id)
{
    bytes_put(id, span_of(name.size ? prefix : ""));
    bytes_put(id, name);
}

static int offer_by_name(struct library *library, const char *prefix, struct span name,
                         struct offer **out, struct error *err)
{
    AUTO_BYTES struct bytes id = {0};
    make_id(prefix, name, &id);
    TRY(bytes_check(&id, err));
    return library_offer(library, bytes_span(&id), span_of(""), out, err);
}

/* In a directory, a key is the path of a file or model, a slash, and the item's key in that. A file
 * inside a model can be named like any other. */
static int find_served(struct library *library, struct span key, struct offer **out,
                       uint32_t *index, struct error *err)
{
    struct span rest = key;
    for (struct span path = span_at(key.data, 0); rest.size;) {
        AUTO(offer_release) struct offer *offer = NULL;
        bool found = offer_by_name(library, SERVED_PREFIX, path, &offer, err) == 0;
        if (found && volume_find_key(offer->volume, rest, index)) {
            *out = TAKE(offer);
            return 0;
        }
        if (!found && err->code == ENOENT)
            break;
        if (!found && err->code != EISDIR && err->code != EBADMSG)
            return -1;
        struct span name = span_split(&rest, '/');
        path.size = (size_t)(name.data - key.data) + name.size;
    }
    return fail_unknown(err);
}

int library_find(struct library *library, struct span key, struct offer **offer, uint32_t *index,
                 struct error *err)
{
    if (find_served(library, key, offer, index, err) == 0)
        return 0;
    if (err->code != ENOENT || !library->store || !key.size)
        return -1;
    *index = 0;
    TRY(offer_by_name(library, STORED_PREFIX, key, offer, err));
    return (*offer)->volume->count ? 0 : fail_unknown(err);
}

bool library_serves(struct library *library, struct span key)
{
    AUTO(offer_release) struct offer *offer = NULL;
    AUTO_TARGET struct target target = TARGET_NONE;
    AUTO_BYTES struct bytes id = {0};
    struct error err;
    uint32_t index;
    make_id(SERVED_PREFIX, key, &id);
    return find_served(library, key, &offer, &index, &err) == 0 ||
           open_target(library, bytes_span(&id), &target, &err) == 0 || err.code != ENOENT ||
           (offer_by_name(library, "", span_of(""), &offer, &err) == 0 &&
            volume_find_name(offer->shown, VOLUME_ROOT, key, &index));
}

static int open_fixed(struct library *library, const char *location,
                      const struct location_options *options, struct error *err)
{
    AUTO(volume_close) struct volume *volume = NULL;
    uint64_t random = hash_seed();
    TRY(location_open(location, options, &volume, err));
    if (volume->format == FORMAT_REMOTE)
        return fail(err, EINVAL, "this is a Level 3 server already; point the clients at it");
    if (!*volume->version.text)
        TRY(fingerprint(span_at(&random, sizeof random), &volume->version, err));
    return offer_new(library, span_of(""), volume, &library->fixed, err);
}

static int open_root(struct library *library, const char *location,
                     const struct location_options *options, struct error *err)
{
    AUTO(offer_release) struct offer *offer = NULL;
    const char *name = path_basename(location);
    char folder[PATH_MAX];
    struct stat status;
    if (location_is_remote(location) || stat(location, &status) != 0 ||
        !(S_ISDIR(status.st_mode) || (S_ISREG(status.st_mode) && !may_be_index(name))))
        return open_fixed(library, location, options, err);
    if (S_ISDIR(status.st_mode)) {
        TRY(local_place_open(location, REACH_INSIDE, &options->open, &library->served, err));
    } else {
        /* A link to the file stays a link, so that pointing it elsewhere publishes a new version.
         */
        TRY(path_format(folder, err, "%.*s", (int)(name - location), location));
        TRY(local_place_open(folder, REACH_ANYWHERE, &options->open, &library->served, err));
        snprintf(library->file, sizeof library->file, "%s", name);
    }
    return offer_by_name(library, "", span_of(""), &offer, err) == 0 || err->code == EISDIR ? 0
                                                                                            : -1;
}

int library_open(const char *location, struct store *store, const struct location_options *options,
                 struct library **out, struct error *err)
{
    AUTO(library_close) struct library *library = NULL;
    NEW(library, 1, err);
    pthread_mutex_init(&library->mutex, NULL);
    pthread_mutex_init(&library->opening, NULL);
    library->store = store;
    if (store)
        TRY(local_place_open(store->path, REACH_INSIDE, &options->open, &library->stored, err));
    if (location)
        TRY(open_root(library, location, options, err));
    *out = TAKE(library);
    return 0;
}

void library_close(struct library *library)
{
    if (!library)
        return;
    for (struct offer *offer = library->offers, *next; offer; offer = next) {
        next = offer->next;
        offer_free(offer);
    }
    if (library->fixed)
        offer_free(library->fixed);
    place_close(library->served);
    place_close(library->stored);
    free(library);
}
