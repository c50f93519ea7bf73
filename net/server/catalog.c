#include "net/server/catalog.h"

#define CHUNK (256 * KIB)

/* An offer's records as a source, which keeps the offer alive. */
struct lent_records {
    struct source source;
    struct offer *offer;
};

static int lent_lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                     struct error *err)
{
    const struct offer *offer = ((struct lent_records *)source)->offer;
    (void)err;
    *loan = (struct loan){.size = size, .data = offer->records.bytes.data + offset};
    return 0;
}

static void lent_close(struct source *source)
{
    offer_close(((struct lent_records *)source)->offer);
    free(source);
}

static const struct source_ops lent_ops = {.lend = lent_lend, .close = lent_close};

void catalog_add_record(struct catalog_writer *w, enum record_type type, struct span content)
{
    record_put(&w->pending, type, NULL, content);
    w->version = hash_span(hash_number(w->version, type), content);
}

void catalog_enter(struct catalog_writer *w, struct catalog_folder *folder, struct span name)
{
    *folder = (struct catalog_folder){name, w->folder, false};
    w->folder = folder;
}

static void write_folder(struct catalog_writer *w, struct catalog_folder *folder)
{
    if (!folder || folder->is_written)
        return;
    write_folder(w, folder->parent);
    catalog_add_record(w, RECORD_FOLDER, folder->name);
    folder->is_written = true;
}

void catalog_show(struct catalog_writer *w)
{
    write_folder(w, w->folder);
}

void catalog_leave(struct catalog_writer *w)
{
    if (w->folder->is_written)
        catalog_add_record(w, RECORD_FOLDER_END, span_of(""));
    w->folder = w->folder->parent;
}

int catalog_flush(struct catalog_writer *w, struct error *err)
{
    TRY(bytes_check(&w->pending, err));
    TRY(regions_add_bytes(w->records, bytes_span(&w->pending), err));
    w->pending.size = 0;
    return w->records->source.size <= MAX_CATALOG_SIZE
               ? 0
               : fail(err, EFBIG, "the listing is over the limit of 1 GiB; list a folder of it");
}

int catalog_add_volume(struct catalog_writer *w, struct span records, struct error *err)
{
    catalog_show(w);
    bytes_put(&w->pending, records);
    w->version = hash_number(w->version, hash_span(0, records));
    return w->pending.size < CHUNK ? 0 : catalog_flush(w, err);
}

int catalog_add_offer(struct catalog_writer *w, struct offer *offer, bool alone, struct error *err)
{
    const struct offer_records *records = &offer->records;
    size_t middle = records->first_ending_end;
    struct lent_records *lent;
    if (!alone && middle < CHUNK)
        return catalog_add_volume(w, span_at(records->bytes.data, middle), err);
    catalog_show(w);
    w->version = hash_number(w->version, records->hash);
    TRY(catalog_flush(w, err));
    NEW(lent, 1, err);
    source_init(&lent->source, &lent_ops, records->bytes.size);
    lent->offer = offer_share(offer);
    TRY(regions_own(w->records, &lent->source, err));
    TRY(regions_add_slice(
        w->records, (struct slice){&lent->source, 0, alone ? records->items_end : middle}, err));
    return regions_add_slice(
        w->records, (struct slice){&lent->source, middle, alone ? records->bytes.size - middle : 0},
        err);
}
