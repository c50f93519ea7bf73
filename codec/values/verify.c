#include "codec/values/verify.h"

#include <stdio.h>

#include "codec/values/values.h"
#include "codec/volume/kept.h"

/* Clears `checked` unless the bytes have checksums. */
static int read_through(struct slice slice, bool *checked, struct error *err)
{
    bool covered;
    TRY(slice_read_through(slice, err));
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
static int report_fault(const struct verification *how, const struct error *err)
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
            TRY(report_fault(how, err));
    LIST_EACH(const struct kept, file, &volume->kept)
        if (how->read_everything && file->kind == KEPT_FILE &&
            read_remainder(volume, file, counts, err) != 0)
            TRY(report_fault(how, err));
    return 0;
}

static struct short_text share_of(uint64_t part, uint64_t all, const char *noun)
{
    struct short_text share = {""};
    if (part)
        snprintf(share.text, sizeof share.text, "%" PRIu64 " of %" PRIu64 " %s%s", part, all, noun,
                 plural(all));
    return share;
}

bool verified_has_gaps(const struct verified *counts, struct error *notice)
{
    error_set(notice, 0,
              "could not check the data of %s%s%s: there are no checksums; 'hurray pack' writes a "
              "container that has them",
              share_of(counts->unchecked_tensors, counts->tensors, "tensor").text,
              counts->unchecked_tensors && counts->unchecked_files ? " and " : "",
              share_of(counts->unchecked_files, counts->files, "file").text);
    return counts->unchecked_tensors || counts->unchecked_files;
}
