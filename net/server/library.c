#include "net/server/library.h"

#include <stdio.h>

#include "codec/place/folder.h"
#include "codec/place/local.h"
#include "codec/place/path.h"
#include "codec/place/weights.h"
#include "codec/source/watch.h"

#define TIDY_INTERVAL_MS 1000

int fail_unknown(const struct visit *visit, struct error *err)
{
    return fail(err, ENOENT, "there is no such item%s", visit->user ? OTHER_USER_ADVICE : "");
}

int fail_changed(struct error *err)
{
    return fail(err, ESTALE, "the file has changed or gone since it was listed; mount it again");
}

bool is_no_source(const struct error *err)
{
    return err->code == ENOENT || err->code == EISDIR || err->code == EBADMSG;
}

/* A link to a file stays a link, so that pointing it elsewhere publishes a new version. */
static enum reach reach_of(const struct library *library)
{
    return *library->file ? REACH_ANYWHERE : REACH_INSIDE;
}

static struct place *latest(struct library *library, struct place *const *known)
{
    LOCK(&library->mutex);
    return *known ? place_share(*known) : NULL;
}

static void set_latest(struct library *library, struct place **known, struct place *place)
{
    AUTO(place_close) struct place *old = NULL;
    LOCK(&library->mutex);
    old = *known;
    *known = place_share(place);
}

/* Another folder may have been renamed over it. */
static int enter_place(const struct visit *visit, const char *path, enum reach reach,
                       struct place **known, struct place **out, struct error *err)
{
    AUTO(place_close) struct place *place = latest(visit->library, known);
    if (!place)
        return 0;
    if (local_place_renew(path, reach, &visit->library->options, &place, err) != 0)
        return fail(err, is_our_trouble(err) ? err->code : EIO,
                    "the server cannot open its folder: %s", strerror(err->code));
    set_latest(visit->library, known, place);
    if (visit->user)
        return local_place_for(place, visit->user, out, err);
    *out = TAKE(place);
    return 0;
}

int visit_begin(struct library *library, const struct user *user, struct visit *out,
                struct error *err)
{
    *out = (struct visit){library, .user = user};
    TRY(enter_place(out, library->folder, reach_of(library), &library->served, &out->served, err));
    return library->store ? enter_place(out, library->store->path, REACH_INSIDE, &library->stored,
                                        &out->stored, err)
                          : 0;
}

void visit_end(struct visit *visit)
{
    offer_close(visit->root);
    place_close(visit->served);
    place_close(visit->stored);
}

void target_free(struct target *target)
{
    opened_free(&target->file);
}

static bool parse_id(const struct visit *visit, struct span id, struct target *target)
{
    const char *file = visit->library->file;
    struct error ignored;
    target->place = visit->served;
    target->id = id;
    if (!id.size)
        return path_join(target->path, file, "", &ignored) == 0 && target->place;
    if (span_skip(&id, STORED_PREFIX))
        return (target->place = visit->stored) && store_file_of(id, target->path, &ignored) == 0;
    return target->place && !*file && span_skip(&id, SERVED_PREFIX) && id.size && *id.data != '.' &&
           *id.data != '/' && !memchr(id.data, '\0', id.size) &&
           path_format(target->path, &ignored, "%.*s", SPAN_FORMAT(id)) == 0 &&
           !strstr(target->path, "/.");
}

/* Whether a path is absent or out of reach is none of the client's business. */
static int fail_discreetly(const struct visit *visit, struct error *err)
{
    bool absent = err->code == ENOENT || err->code == ENOTDIR || err->code == ELOOP ||
                  err->code == ENAMETOOLONG ||
                  (visit->user && (err->code == EPERM || err->code == EACCES));
    return absent ? fail_unknown(visit, err) : -1;
}

int target_find(const struct visit *visit, struct span id, struct target *target, struct error *err)
{
    target->file = OPENED_NONE;
    if (!parse_id(visit, id, target))
        return fail_unknown(visit, err);
    if (place_open(target->place, target->path, &target->file, err) == 0)
        return 0;
    if (err->code != EISDIR)
        return fail_discreetly(visit, err);
    return target->place == visit->served && !*visit->library->file ? 0 : fail_unknown(visit, err);
}

int target_stamp_model(const struct visit *visit, struct target *target, struct error *err)
{
    return folder_stamp(target->place, target->path, &target->file.stamp, err)
               ? fail_discreetly(visit, err)
               : 0;
}

/* A directory has the same sources as it would have locally, and so not just any zip of arrays. */
static int check_is_source(const struct visit *visit, const struct target *target,
                           struct error *err)
{
    const struct file_reader *reader;
    if (!target->id.size || target->place != visit->served || !target->file.source->size)
        return 0;
    TRY(opened_reader(&target->file, &reader, err));
    REQUIRE(reader_is_likely(reader, span_of(target->path)), err,
            "this zip is not named as a .npz or a checkpoint");
    return 0;
}

static int read_target(const struct visit *visit, const struct target *target, struct offer **out,
                       struct error *err)
{
    AUTO(volume_close) struct volume *volume = NULL;
    if (target->file.source) {
        TRY(check_is_source(visit, target, err));
        TRY(volume_read(&target->file, span_of(path_basename(target->path)),
                        &visit->library->options, &volume, err));
    } else if (folder_read(target->place, target->path, &volume, err) != 0) {
        return fail_discreetly(visit, err);
    }
    return offer_new(target->id, volume, out, err);
}

static int open_lasting(const struct visit *visit, const struct target *target, struct offer **out,
                        struct error *err)
{
    struct offers *offers = &visit->library->offers;
    struct span id = target->id;
    TRY(offers_begin_opening(offers, id, err));
    *out = offers_find_current(offers, id, target->file.stamp);
    bool is_new = !*out;
    int result = is_new ? read_target(visit, target, out, err) : 0;
    offers_end_opening(offers, id, is_new ? *out : NULL);
    return result;
}

int target_offer(const struct visit *visit, const struct target *target, bool lasting,
                 struct offer **out, struct error *err)
{
    *out = offers_find_current(&visit->library->offers, target->id, target->file.stamp);
    if (!*out)
        TRY((lasting ? open_lasting : read_target)(visit, target, out, err));
    if (visit->user)
        offer_admit(*out, visit->user);
    return 0;
}

/* What has no origin, such as a pipe or an address, another user could not read. */
static int offer_fixed(const struct visit *visit, struct offer **out, struct error *err)
{
    struct offer *fixed = visit->library->fixed;
    if (visit->user && !fixed->shown->origins.size)
        return fail_unknown(visit, err);
    LIST_EACH(const int, origin, &fixed->shown->origins)
        if (visit->user && user_check_read(visit->user, *origin, err) != 0)
            return fail_unknown(visit, err);
    *out = offer_share(fixed);
    return 0;
}

static int find_model(const struct visit *visit, struct target *target, struct error *err)
{
    AUTO_PLACE_LISTING struct place_listing listing = PLACE_LISTING_NONE;
    if (!has_model_marker(target->place, target->path))
        return fail(err, EISDIR, "this is a directory");
    if (place_list(target->place, target->path, &listing, err) != 0)
        return fail_discreetly(visit, err);
    if (!is_model_folder(target->place, target->path, &listing))
        return fail(err, EISDIR, "this is a directory");
    return target_stamp_model(visit, target, err);
}

int library_offer(const struct visit *visit, struct span id, struct offer **out, struct error *err)
{
    if (visit->library->fixed && !id.size)
        return offer_fixed(visit, out, err);
    AUTO_TARGET struct target target;
    TRY(target_find(visit, id, &target, err));
    if (!target.file.source)
        TRY(find_model(visit, &target, err));
    return target_offer(visit, &target, true, out, err);
}

int library_version(struct library *library, const struct user *user, struct span id,
                    struct span generation, struct offer **out, struct error *err)
{
    AUTO(offer_close) struct offer *offer = offers_find(&library->offers, id, generation);
    AUTO_VISIT struct visit visit = {0};
    if (!offer || (user && !offer_still_admits(offer, user))) {
        offer_close(TAKE(offer));
        TRY(visit_begin(library, user, &visit, err));
        if (library_offer(&visit, id, &offer, err) != 0 && !is_no_source(err))
            return -1;
    }
    if (!offer || !span_is(generation, offer->volume->version.text))
        return fail_changed(err);
    *out = TAKE(offer);
    return 0;
}

static int open_fixed(struct library *library, const char *location,
                      const struct location_options *given, struct error *err)
{
    AUTO(volume_close) struct volume *volume = NULL;
    struct location_options options = *given;
    uint64_t random = hash_seed();
    options.open.watch = options.open.origins = true;
    TRY(location_open(location, &options, &volume, err));
    if (volume->format == FORMAT_REMOTE)
        return fail(err, EINVAL, "this is a Level 3 server already; point the clients at it");
    if (!*volume->version.text)
        TRY(fingerprint(span_at(&random, sizeof random), &volume->version, err));
    return offer_new(span_of(""), volume, &library->fixed, err);
}

static int open_root(struct library *library, const char *location,
                     const struct location_options *options, struct error *err)
{
    AUTO_VISIT struct visit visit = {0};
    const char *name = path_basename(location);
    struct stat status;
    if (location_is_remote(location) || stat(location, &status) != 0 ||
        !(S_ISDIR(status.st_mode) || (S_ISREG(status.st_mode) && !may_name_set(name))))
        return open_fixed(library, location, options, err);
    if (S_ISDIR(status.st_mode))
        name += strlen(name);
    TRY(path_format(library->folder, err, "%.*s", (int)(name - location), location));
    snprintf(library->file, sizeof library->file, "%s", name);
    TRY(local_place_open(library->folder, reach_of(library), &library->options, &library->served,
                         err));
    TRY(visit_begin(library, NULL, &visit, err));
    return library_offer(&visit, span_of(""), &visit.root, err) && err->code != EISDIR ? -1 : 0;
}

static uint64_t tidy(void *context)
{
    struct library *library = context;
    watch_catch_up();
    offers_tidy(&library->offers);
    memo_tidy(&library->memo);
    return TIDY_INTERVAL_MS;
}

int library_open(const char *location, struct store *store, const struct location_options *options,
                 struct library **out, struct error *err)
{
    AUTO(library_close) struct library *library = NULL;
    NEW(library, 1, err);
    library->options = options->open;
    library->options.watch = true;
    library->store = store;
    pthread_mutex_init(&library->mutex, NULL);
    offers_init(&library->offers);
    memo_init(&library->memo);
    chore_init(&library->tidying, tidy, library);
    if (store)
        TRY(local_place_open(store->path, REACH_INSIDE, &library->options, &library->stored, err));
    if (location)
        TRY(open_root(library, location, options, err));
    TRY(chore_start(&library->tidying, err));
    *out = TAKE(library);
    return 0;
}

void library_close(struct library *library)
{
    if (!library)
        return;
    chore_stop(&library->tidying);
    offers_free(&library->offers);
    memo_free(&library->memo);
    offer_close(library->fixed);
    place_close(library->served);
    place_close(library->stored);
    free(library);
}
