#include "net/server/walk.h"

#include "codec/place/weights.h"
#include "codec/volume/kept.h"
#include "net/server/keys.h"

enum { MAX_DIRECTORY_DEPTH = 16 };

/* Half of the holds are saved for models and for files of this size, which take long to read. */
#define LARGE_FILE MIB

/* The first byte of a note in the memo. Records follow, or the reason. */
enum finding { FOUND_SOURCE, FOUND_FOREIGN, FOUND_STORED_FOLDER, FOUND_NOTHING, FOUND_FAULT };

/* A file or model that may be a source. */
struct candidate {
    struct span id;
    struct stamp stamp;
    uint64_t size;
    bool in_model;         /* The model offers its other files, so only Hurray files are listed. */
    struct span key;       /* In the store; otherwise empty. */
    struct target *target; /* Or NULL, if it has not been opened. */
};

static bool wants_hold(const struct walk *walk, uint64_t size)
{
    return walk->held_files < (size >= LARGE_FILE ? walk->most_held : walk->most_held / 2);
}

static int hold(struct walk *walk, struct offer *offer, struct error *err)
{
    TRY(holding_add(walk->holding, offer, false, err));
    if (!holding_has(walk->holding, offer))
        return 0;
    walk->held_files += offer->files;
    LIST_ADD(walk->held, offer);
    return bytes_check(walk->held, err);
}

static enum finding finding_of(const struct offer *offer)
{
    const struct volume *volume = offer->shown;
    if (volume->source && !volume->source->size)
        return FOUND_NOTHING;
    if (offer_is_stored_folder(offer))
        return FOUND_STORED_FOLDER;
    return volume->format == FORMAT_FOREIGN ? FOUND_FOREIGN : FOUND_SOURCE;
}

/* From the offer if there is one, and otherwise from the records. */
static int add_finding(struct walk *walk, const struct candidate *source, enum finding finding,
                       struct offer *offer, struct span records, struct error *err)
{
    struct catalog_folder folder;
    if (finding == FOUND_NOTHING || (finding == FOUND_FOREIGN && source->in_model))
        return 0;
    REQUIRE(finding != FOUND_STORED_FOLDER || kept_path_is_safe(source->key), err,
            "its key is no name for a folder");
    if (offer && wants_hold(walk, source->size))
        TRY(hold(walk, offer, err));
    walk->has_found = true;
    if (finding == FOUND_STORED_FOLDER)
        catalog_enter(walk->out, &folder, source->key);
    int result = offer ? catalog_add_offer(walk->out, offer, false, err)
                       : catalog_add_volume(walk->out, records, err);
    if (finding == FOUND_STORED_FOLDER)
        catalog_leave(walk->out);
    return result;
}

static void take_note(const struct walk *walk, const struct candidate *source, struct stamp stamp,
                      enum finding finding, struct span rest)
{
    AUTO_BYTES struct bytes note = {0};
    bytes_number(&note, finding, 1);
    bytes_put(&note, rest);
    if (!note.failed)
        memo_add(&walk->visit->library->memo, source->id, stamp.version, bytes_span(&note));
}

/* The note goes by the stamp with which the offer was opened. After a `chmod` its generation is no
 * longer the one that opening the file gives. */
static int open_candidate(struct walk *walk, const struct candidate *source,
                          const struct target *target, struct offer **out, struct error *err)
{
    if (target_offer(walk->visit, target, wants_hold(walk, source->size), out, err) != 0) {
        if (err->code == EBADMSG)
            take_note(walk, source, target->file.stamp, FOUND_FAULT, span_of(err->text));
        return -1;
    }
    const struct offer_records *records = &(*out)->records;
    TRY(offer_describe(*out, err));
    if (!wants_hold(walk, source->size) || finding_of(*out) == FOUND_NOTHING)
        take_note(walk, source, (*out)->shown->stamp, finding_of(*out),
                  span_at(records->bytes.data, records->first_ending_end));
    return 0;
}

static int find_and_open(struct walk *walk, const struct candidate *source, struct offer **out,
                         struct error *err)
{
    if (source->target)
        return open_candidate(walk, source, source->target, out, err);
    AUTO_TARGET struct target target;
    TRY(target_find(walk->visit, source->id, &target, err));
    if (!target.file.source)
        return fail(err, ESTALE, "it has just become a folder");
    return open_candidate(walk, source, &target, out, err);
}

static int add_candidate(struct walk *walk, const struct candidate *source, struct error *err)
{
    struct library *library = walk->visit->library;
    struct span id = source->id;
    AUTO(offer_close) struct offer *offer = NULL;
    AUTO_BYTES struct bytes note = {0};
    TRY(interrupt_check(err));
    offer = offers_find_current(&library->offers, id, source->stamp);
    if (!offer && memo_find(&library->memo, id, source->stamp.version, &note)) {
        struct span rest = span_at(note.data + 1, note.size - 1);
        REQUIRE(*note.data != FOUND_FAULT, err, "%.*s", SPAN_FORMAT(rest));
        if (*note.data == FOUND_NOTHING || !wants_hold(walk, source->size))
            return add_finding(walk, source, *note.data, NULL, rest, err);
    }
    TRY(offer ? offer_describe(offer, err) : find_and_open(walk, source, &offer, err));
    if (walk->visit->user)
        offer_admit(offer, walk->visit->user);
    return add_finding(walk, source, finding_of(offer), offer, span_of(""), err);
}

/* Only opening a file tells whether another user may have it. */
static int add_file(struct walk *walk, struct candidate source, struct error *err)
{
    if (!walk->visit->user)
        return add_candidate(walk, &source, err);
    AUTO_TARGET struct target target;
    TRY(target_find(walk->visit, source.id, &target, err));
    source.stamp = target.file.stamp;
    source.target = target.file.source ? &target : NULL;
    return add_candidate(walk, &source, err);
}

/* Followers list all the time, so each thing is logged once. */
static void log_omission(const struct walk *walk, struct error *why)
{
    struct library *library = walk->visit->library;
    AUTO_BYTES struct bytes nothing = {0};
    if (memo_find(&library->memo, span_of(why->text), 0, &nothing))
        return;
    memo_add(&library->memo, span_of(why->text), 0, span_of(""));
    pass_over(&library->options.witness, why);
}

/* The client hears of a source that cannot be read. What is gone, out of reach or not meant to be a
 * source is nothing that it lacks. */
static int leave_out(struct walk *walk, const char *path, bool is_meant, struct error *err)
{
    bool is_private = walk->visit->user && (err->code == ENOENT || err->code == EPERM);
    if (is_our_trouble(err) || err->code == EFBIG)
        return -1;
    if (is_private || (!is_meant && (err->code == EBADMSG || err->code == ENOENT)))
        return 0;
    if (strncmp(err->text, path, strlen(path)) != 0 || err->text[strlen(path)] != ':')
        error_prefix(err, "%s", path);
    log_omission(walk, err);
    if (err->code != ENOENT && (is_meant || err->code != EACCES))
        catalog_add_record(walk->out, RECORD_LEFT_OUT, span_of(err->text));
    return 0;
}

struct level {
    unsigned depth;
    bool in_model;
};

static int add_entries(struct walk *walk, struct level level, const char *path,
                       const struct place_listing *listing, struct error *err);

static int add_model(struct walk *walk, const char *id, struct error *err)
{
    AUTO_TARGET struct target target;
    TRY(target_find(walk->visit, span_of(id), &target, err));
    TRY(target_stamp_model(walk->visit, &target, err));
    return add_candidate(
        walk, &(struct candidate){target.id, target.file.stamp, LARGE_FILE, .target = &target},
        err);
}

/* A model is followed by the Hurray files in it, each in a folder as anywhere else. */
static int add_folder(struct walk *walk, struct level level, const char *id, struct error *err)
{
    AUTO_PLACE_LISTING struct place_listing listing = PLACE_LISTING_STAMPED;
    const char *path = id + strlen(SERVED_PREFIX);
    REQUIRE(++level.depth <= MAX_DIRECTORY_DEPTH, err, "it lies deeper than %d levels",
            MAX_DIRECTORY_DEPTH);
    TRY(place_list(walk->visit->served, path, &listing, err));
    if (!level.in_model && (level.in_model = is_model_folder(walk->visit->served, path, &listing)))
        TRY(add_model(walk, id, err));
    if (!level.in_model)
        catalog_show(walk->out);
    return add_entries(walk, level, path, &listing, err);
}

static int add_entry(struct walk *walk, struct level level, const char *folder,
                     const struct place_entry *entry, struct error *err)
{
    const struct file_reader *named = reader_of_name(span_of(entry->name));
    const char *flaw = utf8_valid(span_of(entry->name)) ? entry->flaw : "its name is not UTF-8";
    struct catalog_folder own;
    char id[PATH_MAX];
    const char *path = id + strlen(SERVED_PREFIX);
    TRY(path_format(id, err, SERVED_PREFIX "%s%s%s", folder, *folder ? "/" : "", entry->name));
    if (flaw && !level.in_model) { /* A model has told of its own. */
        error_set(err, EBADMSG, "%s: %s", path, flaw);
        log_omission(walk, err);
    }
    if (flaw || (level.in_model && !entry->is_folder && named && named->format == FORMAT_FOREIGN))
        return 0;
    struct candidate file = {span_of(id), entry->stamp, entry->size, .in_model = level.in_model};
    catalog_enter(walk->out, &own, span_of(entry->name));
    int result = entry->is_folder ? add_folder(walk, level, id, err) : add_file(walk, file, err);
    catalog_leave(walk->out);
    return result ? leave_out(walk, path, !level.in_model && (entry->is_folder || named), err) : 0;
}

static int add_entries(struct walk *walk, struct level level, const char *path,
                       const struct place_listing *listing, struct error *err)
{
    LIST_EACH(const struct place_entry, entry, &listing->entries)
        TRY(add_entry(walk, level, path, entry, err));
    return 0;
}

static int add_store(struct walk *walk, struct error *err)
{
    AUTO_PLACE_LISTING struct place_listing listing = PLACE_LISTING_STAMPED;
    const struct library *library = walk->visit->library;
    if (place_list(walk->visit->stored, "", &listing, err) != 0)
        return err->code == EPERM && (walk->visit->served || library->fixed) ? 0 : -1;
    LIST_EACH(const struct place_entry, entry, &listing.entries) {
        char id[sizeof STORED_PREFIX + NAME_MAX] = STORED_PREFIX;
        struct span key = store_key_of(entry->name, (uint8_t *)id + strlen(STORED_PREFIX));
        bool is_hidden = !key.size || entry->is_folder || entry->flaw;
        if (!is_hidden && key_is_served(walk->visit, key, &is_hidden, err) != 0)
            return -1;
        struct candidate file = {span_at(id, strlen(STORED_PREFIX) + key.size), entry->stamp,
                                 entry->size, .key = key};
        if (!is_hidden && add_file(walk, file, err) != 0)
            TRY(leave_out(walk, id, true, err));
    }
    return 0;
}

static int add_alone(struct walk *walk, struct offer *offer, struct error *err)
{
    TRY(offer_describe(offer, err));
    if (walk->most_held)
        TRY(hold(walk, offer, err));
    walk->has_found |= offer->volume->count > 0;
    return catalog_add_offer(walk->out, offer, true, err);
}

static int add_top(struct walk *walk, const char *id, struct error *err)
{
    AUTO(offer_close) struct offer *offer = NULL;
    AUTO_PLACE_LISTING struct place_listing listing = PLACE_LISTING_STAMPED;
    struct place *served = walk->visit->served;
    const char *path = *id ? id + strlen(SERVED_PREFIX) : id;
    if (library_offer(walk->visit, span_of(id), &offer, err) != 0 && err->code != EISDIR)
        return -1;
    if (offer)
        TRY(add_alone(walk, offer, err));
    if (offer && (offer->shown->format != FORMAT_FOLDER || !served))
        return 0;
    TRY(place_list(served, path, &listing, err));
    if (!offer && is_model_folder(served, path, &listing))
        return fail(err, ESTALE, "it has just become a model, or its config cannot be read");
    return add_entries(walk, (struct level){.in_model = offer}, path, &listing, err);
}

static int add_path(struct walk *walk, struct span path, struct error *err)
{
    AUTO(offer_close) struct offer *stored = NULL;
    char id[PATH_MAX];
    TRY(path_format(id, err, SERVED_PREFIX "%.*s", SPAN_FORMAT(path)));
    if (add_top(walk, id, err) == 0)
        return 0;
    if (err->code != ENOENT || walk->has_found || key_find_stored(walk->visit, path, &stored, err))
        return -1;
    return add_alone(walk, stored, err);
}

static int add_everything(struct walk *walk, struct error *err)
{
    if (walk->visit->served || walk->visit->library->fixed)
        TRY(add_top(walk, "", err));
    return walk->visit->stored ? add_store(walk, err) : 0;
}

int walk_run(struct walk *walk, struct span path, struct error *err)
{
    if ((path.size ? add_path(walk, path, err) : add_everything(walk, err)) == 0)
        return catalog_flush(walk->out, err);
    /* UNKNOWN_TENSOR would say that we have no listings. */
    if (err->code == ENOENT || (err->code == EPERM && walk->visit->user))
        return fail(err, EPERM, "there is no such file or directory%s",
                    walk->visit->user ? OTHER_USER_ADVICE : "");
    return -1;
}

struct search {
    struct walk walk;
    atomic_bool *stopping;
};

static bool search_is_over(void *context)
{
    const struct search *search = context;
    return search->walk.has_found || *search->stopping;
}

bool walk_finds_nothing(struct library *library, atomic_bool *stopping)
{
    AUTO_VISIT struct visit visit = {0};
    struct catalog_writer out = {0};
    struct search search = {{&visit, .out = &out}, stopping};
    struct error err;
    interrupt_set((struct interrupt){search_is_over, &search});
    bool has_ended = visit_begin(library, NULL, &visit, &err) == 0 &&
                     regions_new(&out.records, &err) == 0 &&
                     walk_run(&search.walk, span_of(""), &err) == 0;
    interrupt_set(interrupt_on_flag(stopping));
    regions_free(out.records);
    bytes_free(&out.pending);
    return has_ended && !search.walk.has_found;
}
