#include "codec/values/verify.h"

#include "codec/values/values.h"

static int discard(void *context, struct span piece, struct error *err)
{
    (void)context;
    (void)piece;
    (void)err;
    return 0;
}

static int read_buffers(const struct volume *volume, uint32_t index, struct error *err)
{
    const struct item *item = volume_item(volume, index);
    for (unsigned i = 0; i < item->buffer_count; i++) {
        struct extent buffer = item_buffer(item, i);
        if (source_pour(volume->source, buffer.size, buffer.offset,
                        &(struct consumer){.take = discard}, err) != 0)
            return volume_blame(volume, index, err);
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
    return 0;
}
