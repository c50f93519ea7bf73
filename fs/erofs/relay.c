#include "fs/erofs/relay.h"

#include "codec/base/sort.h"

#define SAMPLE_KEY 0 /* No inode has this number. */

struct record {
    struct map_entry entry;
    uint64_t start; /* In the device. */
    struct content content;
    bool direct, gone;
    atomic_uint reads; /* Under way. */
};

struct range {
    uint64_t start;
    struct record *record;
};

struct relay {
    struct relay_reader reader;
    struct device *device;
    struct images *stored, *computed;
    pthread_mutex_t mutex; /* Never held while the kernel is waited for. */
    struct map records;
    struct bytes ranges; /* struct range, in order. */
};

static void record_free(void *record)
{
    content_close(&((struct record *)record)->content);
    free(record);
}

static uint64_t end_of(const struct range *range)
{
    return range->start + round_up(range->record->content.regions->source.size, EROFS_BLOCK);
}

/* After the last range or, once the device has been used up, in the first gap that is large enough.
 * Gives the number of ranges before it. */
static bool find_room(const struct relay *relay, uint64_t size, size_t *before, uint64_t *start)
{
    const struct range *ranges = LIST_ITEMS(struct range, &relay->ranges);
    size_t count = *before = LIST_COUNT(struct range, &relay->ranges);
    *start = count ? end_of(&ranges[count - 1]) : 0;
    if (range_fits(*start, size, EROFS_MAX_DEVICE))
        return true;
    for (*before = 1; *before < count; ++*before)
        if (range_fits(*start = end_of(&ranges[*before - 1]), size, ranges[*before].start))
            return true;
    return false;
}

static int add_record(struct relay *relay, uint64_t key, struct content *content,
                      struct record **out, struct error *err)
{
    AUTO(free) struct record *record = NULL;
    size_t before;
    NEW(record, 1, err);
    record->entry.key = key;
    record->content = *content;
    if (!find_room(relay, round_up(content->regions->source.size, EROFS_BLOCK), &before,
                   &record->start))
        return fail(err, EFBIG, "the relay holds files of %s in all",
                    format_size(EROFS_MAX_DEVICE).text);
    if (relay->records.count == MAX_IMAGE_FILES)
        return fail(err, EMFILE, "the relay holds %d files", MAX_IMAGE_FILES);
    TRY(map_add(&relay->records, &record->entry, err));
    if (!bytes_grow(&relay->ranges, sizeof(struct range))) {
        map_remove(&relay->records, &record->entry);
        return fail_memory(err);
    }
    struct range *range = LIST_ITEMS(struct range, &relay->ranges) + before;
    memmove(range + 1, range, relay->ranges.size - (before + 1) * sizeof *range);
    *range = (struct range){record->start, record};
    content->borrowed = true;
    *out = TAKE(record);
    return 0;
}

static int enter(struct relay *relay, const struct relay_file *file, struct erofs_file *out,
                 struct error *err)
{
    LOCK(&relay->mutex);
    struct record *record = map_find(&relay->records, file->key);
    if (!record)
        TRY(add_record(relay, file->key, file->content, &record, err));
    record->direct = file->direct;
    *out =
        (struct erofs_file){.size = record->content.regions->source.size, .offset = record->start};
    return 0;
}

int relay_open(struct relay *relay, const struct relay_file *file, int *fd, struct error *err)
{
    struct erofs_file range;
    TRY(enter(relay, file, &range, err));
    return images_open(file->computed ? relay->computed : relay->stored, file->key, &range, false,
                       fd, err);
}

int relay_open_sample(struct relay *relay, int *fd, struct error *err)
{
    return images_open_sample(relay->stored, fd, err);
}

/* Gives NULL if the file that was there has been forgotten. */
static struct record *begin_read(struct relay *relay, struct relay_request *read)
{
    LOCK(&relay->mutex);
    const struct range *ranges = LIST_ITEMS(struct range, &relay->ranges);
    size_t count = LIST_COUNT(struct range, &relay->ranges);
    const struct range *range =
        &ranges[count_up_to(ranges, count, sizeof *ranges, read->offset) - 1];
    if (range->record->gone || read->offset >= end_of(range))
        return NULL;
    read->file = range->record->content.regions;
    read->direct = range->record->direct;
    read->offset -= range->start;
    range->record->reads++;
    return range->record;
}

static void on_read(void *context, struct fuse_session *session, fuse_req_t request, size_t size,
                    uint64_t offset)
{
    struct relay *relay = context;
    struct relay_request read = {session, request, .size = size, .offset = offset};
    struct record *record = begin_read(relay, &read);
    if (!record) {
        fuse_reply_err(request, EIO);
        return;
    }
    relay->reader.read(relay->reader.context, &read);
    record->reads--;
}

/* Returns whether some of them are being read, and so stay for now. */
static bool forget_records(struct relay *relay, struct key_filter gone)
{
    bool busy = false;
    LOCK(&relay->mutex);
    struct range *kept = LIST_ITEMS(struct range, &relay->ranges);
    LIST_EACH(const struct range, range, &relay->ranges) {
        struct record *record = range->record;
        record->gone =
            record->entry.key != SAMPLE_KEY && gone.matches(gone.context, record->entry.key);
        if (!record->gone || record->reads) {
            busy |= record->gone;
            *kept++ = *range;
            continue;
        }
        map_remove(&relay->records, &record->entry);
        record_free(record);
    }
    relay->ranges.size = (size_t)((uint8_t *)kept - relay->ranges.data);
    return busy;
}

int relay_forget(struct relay *relay, struct key_filter gone, struct error *err)
{
    while (forget_records(relay, gone))
        TRY(wait_ms(1, err));
    images_forget(relay->stored, gone);
    images_forget(relay->computed, gone);
    return 0;
}

/* The first page of the device is a file of ours. */
static int try_out(struct relay *relay, struct error *err)
{
    AUTO_CONTENT struct content sample = {0};
    struct span text = span_of("relayed");
    struct erofs_file file;
    TRY(regions_new(&sample.regions, err));
    TRY(regions_add_bytes(sample.regions, text, err));
    TRY(enter(relay, &(struct relay_file){.key = SAMPLE_KEY, .content = &sample}, &file, err));
    return images_check(relay->stored, text, err);
}

DEFINE_AUTO(relay_free)

int relay_new(struct relay_reader reader, struct relay_readahead readahead, struct relay **out,
              struct error *err)
{
    AUTO(relay_free) struct relay *relay = NULL;
    NEW(relay, 1, err);
    pthread_mutex_init(&relay->mutex, NULL);
    relay->reader = reader;
    TRY(device_new(EROFS_MAX_DEVICE, (struct device_reader){on_read, relay}, &relay->device, err));
    struct images_setup setup = {device_file(relay->device), EROFS_MAX_DEVICE,
                                 device_connection(relay->device), readahead.stored};
    TRY(images_new(&setup, &relay->stored, err));
    setup.readahead = readahead.computed;
    TRY(images_new(&setup, &relay->computed, err));
    TRY(try_out(relay, err));
    *out = TAKE(relay);
    return 0;
}

/* The device goes first: to unmount an image is to wait for the reads that it has asked for. */
void relay_free(struct relay *relay)
{
    if (!relay)
        return;
    device_free(relay->device);
    images_free(relay->stored);
    images_free(relay->computed);
    map_free(&relay->records, record_free);
    bytes_free(&relay->ranges);
    free(relay);
}

uint64_t relay_readahead(struct relay *relay)
{
    return images_readahead(relay->stored);
}

bool relay_has(struct relay *relay, uint64_t key)
{
    return images_have(relay->stored, key) || images_have(relay->computed, key);
}
