#include "net/server/offer.h"

#include "codec/integrity/checked.h"
#include "codec/volume/fold.h"
#include "codec/volume/kept.h"
#include "net/wire/conventions.h"

#define ADMISSION_MS 100

struct admission {
    uid_t uid;
    uint64_t checked_at;
};

int offer_new(struct span id, struct volume *volume, struct offer **out, struct error *err)
{
    AUTO(offer_close) struct offer *offer = allocate_zeroed(1, sizeof *offer + id.size);
    if (!offer)
        return fail_memory(err);
    offer->owners = 1;
    offer->shown = volume_share(volume);
    offer->files = volume->format == FORMAT_FOLDER ? LIST_COUNT(struct kept, &volume->kept) : 1;
    pthread_mutex_init(&offer->mutex, NULL);
    offer->id = span_at(memcpy(offer + 1, id.data, id.size), id.size);
    TRY(volume_fold(volume, &offer->volume, err));
    TRY(values_new(offer->volume, &offer->values, err));
    *out = TAKE(offer);
    return 0;
}

struct offer *offer_share(struct offer *offer)
{
    offer->owners++;
    return offer;
}

void offer_close(struct offer *offer)
{
    if (!offer || --offer->owners)
        return;
    values_free(offer->values);
    volume_close(offer->volume);
    volume_close(offer->shown);
    bytes_free(&offer->records.bytes);
    bytes_free(&offer->admissions);
    free(offer);
}

bool offer_is_stored_folder(const struct offer *offer)
{
    struct span id = offer->id;
    return span_skip(&id, STORED_PREFIX) && offer->shown->format == FORMAT_CONTAINER;
}

/* Gives false for a source that is not one of the user's files. `fd` is -1 if it is not open. */
static bool file_at(const struct offer *offer, uint32_t number, int *fd)
{
    struct source *source = volume_source(offer->shown, number);
    struct backing backing = source ? source_backing(source) : (struct backing){BACKING_NONE, -1};
    *fd = backing.fd;
    return backing.kind == BACKING_ORIGINAL;
}

static bool is_deleted(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && !status.st_nlink;
}

bool offer_has_deleted_file(const struct offer *offer)
{
    int fd;
    for (uint32_t number = 0; number < volume_source_count(offer->shown); number++)
        if (file_at(offer, number, &fd) && is_deleted(fd))
            return true;
    return false;
}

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

static void put_sums(const struct volume *volume, uint32_t index, struct bytes *records)
{
    const struct item *item = volume_item(volume, index);
    AUTO_BYTES struct bytes content = {0};
    for (unsigned i = 0; i < item->buffer_count; i++) {
        struct slice buffer = volume_buffer(volume, item, i);
        struct block_sums sums;
        if (!buffer.size)
            continue;
        if (!checked_find_sums(buffer, &sums))
            return;
        if (!content.size) {
            bytes_number(&content, index, 4);
            bytes_number(&content, sums.block_bits, 1);
        }
        bytes_put(&content, sums.list);
    }
    if (content.size)
        record_put(records, RECORD_SUMS, NULL, bytes_span(&content));
    records->failed |= content.failed;
}

int offer_describe(struct offer *offer, struct error *err)
{
    const struct volume *volume = offer->volume;
    struct span id = offer->id;
    bool is_stored_item = span_skip(&id, STORED_PREFIX) && !offer_is_stored_folder(offer);
    AUTO_BYTES struct bytes records = {0};
    AUTO_BYTES struct bytes rest = {0};
    LOCK(&offer->mutex);
    if (offer->records.bytes.size)
        return 0;

    struct span generation = span_of(volume->version.text);
    bytes_number(&rest, (uint64_t)volume->modified, 8);
    bytes_put(&rest, offer->id);
    record_put(&records, RECORD_VOLUME, &generation, bytes_span(&rest));
    for (uint32_t index = 0; index < volume->count; index++) {
        const struct item *item = volume_item(volume, index);
        struct span name = is_stored_item && index == 0 ? id : item_name(item);
        record_put(&records, RECORD_ITEM, &name, item_descriptor(item));
    }
    if (source_is_checked(offer->shown->source))
        record_put(&records, RECORD_VOUCHED, NULL, span_of(""));
    offer->records.items_end = records.size;
    TRY(put_ending(volume, false, &records, err));
    offer->records.first_ending_end = records.size;
    offer->records.hash = hash_span(0, bytes_span(&records));
    TRY(put_ending(volume, true, &records, err));
    /* In a directory's listing the checksums would outweigh all the rest. */
    for (uint32_t index = 0; index < volume->count; index++)
        put_sums(volume, index, &records);
    TRY(bytes_check(&rest, err));
    TRY(bytes_check(&records, err));
    offer->records.bytes = records;
    records = (struct bytes){0};
    return 0;
}

static struct admission *admission_of(const struct offer *offer, const struct user *user)
{
    LIST_EACH(struct admission, admission, &offer->admissions)
        if (admission->uid == user->uid)
            return admission;
    return NULL;
}

void offer_admit(struct offer *offer, const struct user *user)
{
    struct admission new = {user->uid, clock_ms()};
    LOCK(&offer->mutex);
    struct admission *known = admission_of(offer, user);
    if (known)
        *known = new;
    else
        LIST_ADD(&offer->admissions, new);
}

static uint64_t admitted_at(struct offer *offer, const struct user *user)
{
    LOCK(&offer->mutex);
    const struct admission *admission = admission_of(offer, user);
    return admission ? admission->checked_at : 0;
}

bool offer_still_admits(struct offer *offer, const struct user *user)
{
    uint64_t checked_at = admitted_at(offer, user);
    struct error ignored;
    int fd;
    if (!checked_at || clock_ms() < checked_at + ADMISSION_MS)
        return checked_at;
    for (uint32_t number = 0; number < volume_source_count(offer->shown); number++)
        if (file_at(offer, number, &fd) && !is_deleted(fd) &&
            (fd < 0 || user_check_read(user, fd, &ignored) != 0))
            return false;
    offer_admit(offer, user);
    return true;
}
