/* The catalog that a server sends. It borrows each offer's records, so a listing costs a connection
 * next to no memory of its own. */
#include "codec/volume/kv.h"
#include "net/server/library.h"
#include "net/server/store.h"
#include "net/wire/conventions.h"

enum { MAX_DIRECTORY_DEPTH = 16 };

/* A volume's records as a source, which keeps the offer alive. */
struct shared_records {
    struct source source;
    struct offer *offer;
};

static int records_lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                        struct error *err)
{
    (void)err;
    *loan = (struct loan){.size = size,
                          .data = ((struct shared_records *)source)->offer->records.data + offset};
    return 0;
}

static void records_close(struct source *source)
{
    offer_release(((struct shared_records *)source)->offer);
    free(source);
}

static const struct source_ops records_ops = {.lend = records_lend, .close = records_close};

/* A directory may have many volumes with large attachments, so there those are read as ranges. */
static int put_ending(const struct volume *volume, bool alone, struct bytes *records,
                      struct error *err)
{
    AUTO_KV_LIST struct kv_list kv = {0};
    AUTO_BYTES struct bytes about = {0};
    struct kv_entry entry;
    struct span path;
    if (alone && volume->kv.size)
        record_put(records, RECORD_KV, NULL, volume->kv);
    for (struct cursor entries = kv_begin(volume->kv); !alone && kv_next(&entries, &entry);)
        if (kv_is_attachment(&entry, &path))
            record_put(records, RECORD_ATTACHMENT, &path,
                       span_at(&(uint64_t){kv_content(&entry).size}, 8));
        else
            TRY(kv_list_add(&kv, entry.key, entry.encoded, err));
    bytes_number(&about, volume->format, 1);
    bytes_put(&about, bytes_span(&kv.section));
    record_put(records, RECORD_ABOUT, NULL, bytes_span(&about));
    return bytes_check(&about, err);
}

static int make_records(struct offer *offer, struct error *err)
{
    const struct volume *volume = offer->volume;
    struct span id = span_of(offer->id);
    bool stored = span_skip(&id, STORED_PREFIX);
    AUTO_BYTES struct bytes records = {0};
    AUTO_BYTES struct bytes rest = {0};
    LOCK(&offer->library->opening);
    if (offer->records.size)
        return 0;

    struct span generation = span_of(volume->version.text);
    bytes_number(&rest, (uint64_t)volume->modified, 8);
    bytes_put(&rest, span_of(offer->id));
    record_put(&records, RECORD_VOLUME, &generation, bytes_span(&rest));
    for (uint32_t index = 0; index < volume->count; index++) {
        const struct item *item = volume_item(volume, index);
        struct span name = stored && index == 0 ? id : item_name(item);
        record_put(&records, RECORD_ITEM, &name, item_descriptor(item));
    }
    offer->items_end = records.size;
    TRY(put_ending(volume, false, &records, err));
    offer->first_ending_end = records.size;
    TRY(put_ending(volume, true, &records, err));
    TRY(bytes_check(&rest, err));
    TRY(bytes_check(&records, err));
    offer->records = records;
    records = (struct bytes){0};
    return 0;
}

static int add_offer(struct offer **taken, bool alone, struct regions *out, struct error *err)
{
    struct offer *offer = *taken;
    struct shared_records *shared;
    TRY(make_records(offer, err));
    NEW(shared, 1, err);
    source_init(&shared->source, &records_ops, offer->records.size);
    shared->offer = TAKE(*taken);
    TRY(regions_own(out, &shared->source, err));
    size_t middle = offer->first_ending_end;
    TRY(regions_add_slice(
        out, (struct slice){&shared->source, 0, alone ? offer->items_end : middle}, err));
    return regions_add_slice(
        out, (struct slice){&shared->source, middle, alone ? offer->records.size - middle : 0},
        err);
}

static int add_record(enum record_type type, const char *content, struct regions *out,
                      struct error *err)
{
    AUTO_BYTES struct bytes record = {0};
    record_put(&record, type, NULL, span_of(content));
    TRY(bytes_check(&record, err));
    return regions_add_bytes(out, bytes_span(&record), err);
}

struct walk {
    struct library *library;
    unsigned depth;
    bool in_model; /* Its other files are offered with it, so only Hurray files are listed. */
};

static int add_directory(struct walk walk, const char *path, struct regions *out,
                         struct error *err);

/* A model is followed by the Hurray files in it, each in a folder as anywhere else. */
static int add_source(struct walk walk, const char *path, struct offer **offer, bool alone,
                      struct regions *out, struct error *err)
{
    walk.in_model = (*offer)->volume->format == FORMAT_FOLDER;
    TRY(add_offer(offer, alone, out, err));
    return walk.in_model ? add_directory(walk, path, out, err) : 0;
}

/* What is no source at all is passed over without a word. */
static int leave_out(struct walk walk, const char *path, bool is_folder, struct error *err)
{
    bool expected = err->code == EISDIR || (!is_folder && !reader_of_name(span_of(path)) &&
                                            (err->code == EBADMSG || err->code == ENOENT));
    error_prefix(err, "%s", path);
    return expected ? 0 : pass_over(&walk.library->served->options.witness, err);
}

/* Leaves `*shown` false if the entry gets no folder. */
static int fill_folder(struct walk walk, const char *path, const struct place_entry *entry,
                       struct regions *out, bool *shown, struct error *err)
{
    AUTO(offer_release) struct offer *offer = NULL;
    const struct file_reader *named = reader_of_name(span_of(entry->name));
    char id[PATH_MAX];
    TRY(path_format(id, err, SERVED_PREFIX "%s", path));
    if (!(walk.in_model && (entry->is_folder || (named && named->format == FORMAT_FOREIGN))) &&
        library_offer(walk.library, span_of(id), span_of(""), &offer, err) != 0)
        TRY(leave_out(walk, path, entry->is_folder, err));
    if (offer) {
        const struct volume *volume = offer->shown;
        *shown = (!volume->source || volume->source->size) &&
                 !(walk.in_model && volume->format == FORMAT_FOREIGN);
        return *shown ? add_source(walk, path, &offer, false, out, err) : 0;
    }
    if (!entry->is_folder)
        return 0;
    if (add_directory(walk, path, out, err) != 0)
        return leave_out(walk, path, true, err);
    *shown = !walk.in_model || out->source.size;
    return 0;
}

static int add_directory(struct walk walk, const char *path, struct regions *out, struct error *err)
{
    AUTO_PLACE_LISTING struct place_listing listing = PLACE_LISTING_NONE;
    REQUIRE(walk.depth++ <= MAX_DIRECTORY_DEPTH, err, "it lies deeper than %d levels",
            MAX_DIRECTORY_DEPTH);
    TRY(place_list(walk.library->served, path, &listing, err));
    LIST_EACH(const struct place_entry, entry, &listing.entries) {
        AUTO(regions_free) struct regions *inside = NULL;
        char inner[PATH_MAX];
        bool shown = false;
        const char *flaw = utf8_valid(span_of(entry->name)) ? entry->flaw : "its name is not UTF-8";
        TRY(path_join(inner, path, entry->name, err));
        if (flaw && !walk.in_model) /* A model has told of its own. */
            TRY(place_pass_over(walk.library->served, inner, flaw, err));
        if (flaw)
            continue;
        TRY(regions_new(&inside, err));
        TRY(fill_folder(walk, inner, entry, inside, &shown, err));
        if (!shown)
            continue;
        TRY(add_record(RECORD_FOLDER, entry->name, out, err));
        TRY(regions_add_whole(out, TAKE(inside), err));
        TRY(add_record(RECORD_FOLDER_END, "", out, err));
    }
    return 0;
}

static int add_store(struct library *library, struct regions *out, struct error *err)
{
    AUTO_PLACE_LISTING struct place_listing listing = PLACE_LISTING_NONE;
    TRY(place_list(library->stored, "", &listing, err));
    LIST_EACH(const struct place_entry, entry, &listing.entries) {
        AUTO(offer_release) struct offer *offer = NULL;
        uint8_t id[sizeof STORED_PREFIX + NAME_MAX] = STORED_PREFIX;
        struct span key = store_key_of(entry->name, id + strlen(STORED_PREFIX));
        if (key.size && !library_serves(library, key) &&
            library_offer(library, span_at(id, strlen(STORED_PREFIX) + key.size), span_of(""),
                          &offer, err) == 0)
            TRY(add_offer(&offer, false, out, err));
    }
    return 0;
}

int library_list(struct library *library, struct span path, struct regions *out, struct error *err)
{
    AUTO(offer_release) struct offer *offer = NULL;
    struct walk walk = {.library = library};
    char id[PATH_MAX];
    const char *relative = id + strlen(SERVED_PREFIX);
    TRY(path_format(id, err, SERVED_PREFIX "%.*s", SPAN_FORMAT(path)));

    if (library_offer(library, span_of(path.size ? id : ""), span_of(""), &offer, err) == 0)
        TRY(add_source(walk, relative, &offer, true, out, err));
    else if (err->code == EISDIR)
        TRY(add_directory(walk, relative, out, err));
    else if (path.size || library->served) /* UNKNOWN_TENSOR would say that we have no listings. */
        return err->code == ENOENT ? fail(err, EPERM, "there is no such file or directory") : -1;
    if (!path.size && library->store)
        TRY(add_store(library, out, err));
    return add_record(RECORD_CHECKED, "", out, err);
}
