#include "codec/values/verify.h"

#include "codec/source/deflate.h"
#include "codec/values/values.h"
#include "codec/volume/kept.h"

static int discard(void *context, struct span piece, struct error *err)
{
    (void)context;
    (void)piece;
    (void)err;
    return 0;
}

static int read_through(struct slice slice, struct error *err)
{
    return source_pour(slice.source, slice.size, slice.offset, &(struct consumer){.take = discard},
                       err);
}

static int read_buffers(const struct volume *volume, uint32_t index, struct error *err)
{
    const struct item *item = volume_item(volume, index);
    for (unsigned i = 0; i < item->buffer_count; i++)
        if (read_through(volume_buffer(volume, item, i), err) != 0)
            return volume_blame(volume, index, err);
    return 0;
}

static int read_remainders(const struct volume *volume, struct error *err)
{
    LIST_EACH(const struct kept, file, &volume->kept) {
        AUTO(regions_free) struct regions *rest = NULL;
        if (file->kind != KEPT_FILE)
            continue;
        TRY(regions_new(&rest, err));
        TRY(kept_remainder(volume, file, rest, err));
        if (read_through((struct slice){&rest->source, 0, rest->source.size}, err) != 0)
            return fail_within(err, "%.*s", SPAN_FORMAT(file->path));
    }
    return 0;
}

static int check_sums(const struct volume *volume, struct error *err)
{
    LIST_EACH(const struct checksum, sum, &volume->checksums) {
        struct slice range = {volume_source(volume, sum->source), sum->range.offset,
                              sum->range.size};
        if (slice_check_crc(range, sum->crc, err) != 0)
            return fail_within(err, "the array at byte %" PRIu64 " of a .npz", range.offset);
    }
    return 0;
}

int volume_verify(const struct volume *volume, const struct verification *how, struct error *err)
{
    AUTO(values_free) struct values *values = NULL;
    TRY(values_new(volume, &values, err));
    for (uint32_t index = 0, count = volume->count; index < count; index++) {
        if (values_verify(values, index, err) == 0 &&
            (!how->read_everything || read_buffers(volume, index, err) == 0))
            continue;
        if (!how->report || err->code != EBADMSG)
            return -1;
        how->report(how->context, err);
    }
    return how->read_everything && (read_remainders(volume, err) || check_sums(volume, err)) ? -1
                                                                                             : 0;
}
