#include "codec/values/verify.h"

#include "codec/values/values.h"
#include "codec/volume/kept.h"

static int discard(void *context, struct span piece, struct error *err)
{
    (void)context;
    (void)piece;
    (void)err;
    return 0;
}

/* Clears `checked` unless the bytes have checksums. */
static int read_through(struct slice slice, bool *checked, struct error *err)
{
    bool covered;
    TRY(source_pour(slice.source, slice.size, slice.offset, &(struct consumer){.take = discard},
                    err));
    TRY(source_audit(slice.source, (struct extent){slice.offset, slice.size}, &covered, err));
    *checked &= covered;
    return 0;
}

static int read_buffers(const struct volume *volume, uint32_t index, struct verified *counts,
                        struct error *err)
{
    const struct item *item = volume_item(volume, index);
    bool checked = true;
    for (unsigned i = 0; i < item->buffer_count; i++)
        if (read_through(volume_buffer(volume, item, i), &checked, err) != 0)
            return volume_blame(volume, index, err);
    counts->tensors += item_data_size(item) > 0;
    counts->unchecked_tensors += !checked;
    return 0;
}

/* A file that holds tensors is counted by those. */
static int read_remainder(const struct volume *volume, const struct kept *file,
                          struct verified *counts, struct error *err)
{
    AUTO(regions_free) struct regions *rest = NULL;
    bool checked = true;
    TRY(regions_new(&rest, err));
    TRY(kept_remainder(volume, file, rest, err));
    if (read_through((struct slice){&rest->source, 0, rest->source.size}, &checked, err) != 0)
        return fail_within(err, "%.*s", SPAN_FORMAT(file->path));
    counts->files += !file->part_count && rest->source.size;
    counts->unchecked_files += !file->part_count && !checked;
    return 0;
}

/* `err` holds a fault. Worth -1 unless the check goes on. */
static int go_on(const struct verification *how, const struct error *err)
{
    if (!how->report || (err->code != EBADMSG && err->code != EDAMAGED))
        return -1;
    how->report(how->context, err);
    return 0;
}

int volume_verify(const struct volume *volume, const struct verification *how, struct error *err)
{
    AUTO(values_free) struct values *values = NULL;
    struct verified unwanted = {0};
    struct verified *counts = how->counts ? how->counts : &unwanted;
    TRY(values_new(volume, &values, err));
    /* Damage comes first, since it explains whatever else is wrong with the item. */
    for (uint32_t index = 0, count = volume->count; index < count; index++)
        if ((how->read_everything && read_buffers(volume, index, counts, err) != 0) ||
            values_verify(values, index, err) != 0)
            TRY(go_on(how, err));
    LIST_EACH(const struct kept, file, &volume->kept)
        if (how->read_everything && file->kind == KEPT_FILE &&
            read_remainder(volume, file, counts, err) != 0)
            TRY(go_on(how, err));
    return 0;
}
