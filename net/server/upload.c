#include "net/server/upload.h"

#include <fcntl.h>

#include "codec/integrity/checked.h"
#include "codec/readers/open.h"
#include "codec/values/verify.h"
#include "codec/volume/kept.h"
#include "net/wire/conventions.h"

/* An upload's descriptors stay in memory until it ends. */
#define MAX_UPLOAD_DESCRIPTORS (16 * MIB)

int upload_new(struct store *store, struct span announced, struct upload **out, struct error *err)
{
    AUTO(upload_free) struct upload *upload = NULL;
    NEW(upload, 1, err);
    bytes_put(&upload->announced, announced);
    upload->key = bytes_span(&upload->announced);
    bool is_container = span_skip(&upload->key, CONTAINER_KEY);
    TRY(store_draft_open(store, upload->key, &upload->draft, err));
    TRY(bytes_check(&upload->announced, err));
    if (is_container && !kept_path_is_safe(upload->key))
        return fail(err, EPERM, "a folder's key is a path: no part of it may be empty, . or ..");
    TRY(file_source_adopt(fcntl(upload->draft.output.fd, F_DUPFD_CLOEXEC, 0), FILE_PRIVATE,
                          &upload->file, err));
    if (!is_container) {
        TRY(builder_new_volume((struct read_rules){0}, &upload->volume, &upload->builder, err));
        upload->volume->source = source_share(upload->file);
    }
    *out = TAKE(upload);
    return 0;
}

static void stop_reading(struct upload *upload)
{
    builder_free(TAKE(upload->builder));
    volume_close(TAKE(upload->volume));
    source_close(TAKE(upload->file));
}

void upload_free(struct upload *upload)
{
    if (!upload)
        return;
    stop_reading(upload);
    store_draft_close(&upload->draft);
    bytes_free(&upload->announced);
    free(upload);
}

static int add_descriptor(struct upload *upload, struct span descriptor, struct error *err)
{
    struct new_item item = {.descriptor = descriptor,
                            .data_offset = upload->size + descriptor.size};
    upload->descriptor_bytes += descriptor.size;
    if (upload->descriptor_bytes > MAX_UPLOAD_DESCRIPTORS)
        return fail(err, EDQUOT, "the item's descriptors are over the limit of 16 MiB");
    TRY(builder_add(upload->builder, &item, err));
    return store_draft_write(&upload->draft, descriptor, upload->size, err);
}

int upload_announce(struct upload *upload, const struct announcement *announcement,
                    struct error *err)
{
    uint64_t end =
        upload->size + (upload->builder ? announcement->descriptor.size : 0) + announcement->size;
    PROTOCOL_RULE(!upload->receiving &&
                      span_equal(announcement->key, bytes_span(&upload->announced)),
                  err, "a TENSOR_PUT came before the stream's last item was complete");
    TRY(store_draft_reserve(&upload->draft, end, err));
    if (upload->builder)
        TRY(add_descriptor(upload, announcement->descriptor, err));
    upload->size = end;
    upload->inflow = (struct inflow){.size = announcement->size};
    upload->receiving = true;
    return 0;
}

static int read_container(struct upload *upload, struct error *err)
{
    const struct file_reader *reader;
    TRY(reader_of_source(upload->file, &reader, err));
    REQUIRE(reader == &container_reader, err, "this is not a container");
    return volume_read(&(struct opened){upload->file, .origin = -1}, span_of(""),
                       &(struct open_options){0}, &upload->volume, err);
}

int upload_end_tensor(struct upload *upload, bool *published, struct error *err)
{
    upload->receiving = false;
    *published = !upload->builder || upload->volume->count > 0;
    if (!*published)
        return 0;
    upload->file->size = upload->size;
    if (!upload->builder)
        TRY(read_container(upload, err));
    TRY(volume_verify(
        upload->volume,
        &(struct verification){.read_everything = source_is_checked(upload->volume->source)}, err));
    stop_reading(upload);
    return store_draft_publish(&upload->draft, err);
}
