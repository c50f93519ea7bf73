/* The volume that a server sends. It borrows each volume's item records, so a listing costs a
 * connection next to no memory of its own. */
#include <sys/stat.h>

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

/* The items come first and the KV section last, since only a mount of this one file wants it. */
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
    if (volume->kv.size)
        record_put(&records, RECORD_KV, NULL, volume->kv);
    TRY(bytes_check(&rest, err));
    TRY(bytes_check(&records, err));
    offer->records = records;
    records = (struct bytes){0};
    return 0;
}

static int add_volume(struct offer **offer, bool with_kv, struct regions *out, struct error *err)
{
    struct shared_records *shared;
    size_t kv_size = (*offer)->volume->kv.size;
    TRY(make_records(*offer, err));
    NEW(shared, 1, err);
    source_init(&shared->source, &records_ops,
                (*offer)->records.size - (kv_size && !with_kv ? RECORD_HEADER_SIZE + kv_size : 0));
    shared->offer = TAKE(*offer);
    return regions_add_whole(out, &shared->source, err);
}

static int add_record(enum record_type type, const char *content, struct regions *out,
                      struct error *err)
{
    AUTO_BYTES struct bytes record = {0};
    record_put(&record, type, NULL, span_of(content));
    TRY(bytes_check(&record, err));
    return regions_add_bytes(out, bytes_span(&record), err);
}

/* What is no Hurray file, or leads outside, is passed over. So are links to directories. */
static int add_directory(struct library *library, const char *relative, unsigned depth,
                         struct regions *out, struct error *err)
{
    AUTO_LISTING struct listing listing = {0};
    char path[PATH_MAX];
    char id[PATH_MAX];
    TRY(path_format(path, err, "%s/%s", library->root, relative));
    if (listing_read(path, &listing, err) != 0)
        return depth ? 0 : fail(err, EIO, "cannot list the directory");

    for (size_t i = 0; i < listing.count; i++) {
        const char *name = listing.entries[i]->d_name;
        AUTO(offer_release) struct offer *offer = NULL;
        struct stat status;
        TRY(path_format(id, err, SERVED_PREFIX "%s%s%s", relative, *relative ? "/" : "", name));
        TRY(path_format(path, err, "%s/%s", library->root, id + strlen(SERVED_PREFIX)));
        if (!utf8_valid(span_of(name)) || lstat(path, &status) != 0)
            continue;
        if (S_ISDIR(status.st_mode)
                ? depth == MAX_DIRECTORY_DEPTH
                : !status.st_size || library_offer(library, span_of(id), &offer, err) != 0)
            continue;
        TRY(add_record(RECORD_FOLDER, name, out, err));
        TRY(offer ? add_volume(&offer, false, out, err)
                  : add_directory(library, id + strlen(SERVED_PREFIX), depth + 1, out, err));
        TRY(add_record(RECORD_FOLDER_END, "", out, err));
    }
    return 0;
}

static int add_store(struct library *library, struct regions *out, struct error *err)
{
    AUTO_LISTING struct listing listing = {0};
    TRY(listing_read(library->store->path, &listing, err));
    for (size_t i = 0; i < listing.count; i++) {
        AUTO(offer_release) struct offer *offer = NULL;
        uint8_t id[sizeof STORED_PREFIX + NAME_MAX] = STORED_PREFIX;
        struct span key = store_key_of(listing.entries[i]->d_name, id + strlen(STORED_PREFIX));
        if (key.size && !library_serves(library, key) &&
            library_offer(library, span_at(id, strlen(STORED_PREFIX) + key.size), &offer, err) == 0)
            TRY(add_volume(&offer, false, out, err));
    }
    return 0;
}

int library_list(struct library *library, struct span path, struct regions *out, struct error *err)
{
    AUTO(offer_release) struct offer *offer = NULL;
    char id[PATH_MAX] = "";
    if (path.size)
        TRY(path_format(id, err, SERVED_PREFIX "%.*s", SPAN_FORMAT(path)));

    if (!path.size && library->is_directory)
        TRY(add_directory(library, "", 0, out, err));
    else if (library_offer(library, span_of(id), &offer, err) == 0)
        TRY(add_volume(&offer, true, out, err));
    else if (err->code == EISDIR)
        TRY(add_directory(library, id + strlen(SERVED_PREFIX), 0, out, err));
    else if (path.size || *library->root) /* UNKNOWN_TENSOR would say that we have no listings. */
        return err->code == ENOENT ? fail(err, EPERM, "there is no such file or directory") : -1;
    return !path.size && library->store ? add_store(library, out, err) : 0;
}
