#include "net/server/store.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "codec/source/file.h"
#include "codec/values/verify.h"
#include "codec/volume/stem.h"
#include "net/wire/conventions.h"

#define EXTENSION ".hry"
#define BLOCK (4 * KIB) /* Even the smallest file costs this much. */
/* An upload's descriptors stay in memory until it ends. */
#define MAX_UPLOAD_DESCRIPTORS (16 * MIB)

static uint64_t cost_of(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 ? round_up((uint64_t)status.st_size, BLOCK) : 0;
}

int store_open(const char *path, uint64_t limit, struct store **out, struct error *err)
{
    AUTO(free) struct store *store = NULL;
    AUTO_LISTING struct listing listing = {0};
    NEW(store, 1, err);
    pthread_mutex_init(&store->mutex, NULL);
    store->limit = limit;
    if ((mkdir(path, 0700) != 0 && errno != EEXIST) || !realpath(path, store->path) ||
        access(path, W_OK) != 0)
        return fail_errno(err, "cannot use %s as a store", path);
    TRY(listing_read(store->path, &listing, err));
    for (size_t i = 0; i < listing.count; i++) {
        char file[PATH_MAX];
        TRY(path_format(file, err, "%s/%s", store->path, listing.entries[i]->d_name));
        store->used += cost_of(file);
    }
    *out = TAKE(store);
    return 0;
}

int store_file_of(struct span key, char name[PATH_MAX], struct error *err)
{
    struct stem stem = stem_of_name(key);
    if (!key.size || !utf8_valid(key) || strstr(stem.text, "%~") ||
        span_skip(&key, RESERVED_PREFIX))
        return fail(err, EPERM,
                    "a key to store must be UTF-8, 1 to 200 bytes once escaped, and not "
                    "under " RESERVED_PREFIX);
    return path_format(name, err, "%s" EXTENSION, stem.text);
}

static int store_path(const struct store *store, struct span key, char path[PATH_MAX],
                      struct error *err)
{
    char name[PATH_MAX];
    TRY(store_file_of(key, name, err));
    return path_format(path, err, "%s/%s", store->path, name);
}

struct span store_key_of(const char *file_name, uint8_t *room)
{
    struct span stem = span_of(file_name);
    stem.size = span_ends_with(stem, EXTENSION) ? stem.size - strlen(EXTENSION) : 0;
    return stem_decode(stem, room);
}

DEFINE_AUTO(upload_free)

/* The server's own paths are none of the client's business. */
static int fail_storing(struct error *err)
{
    return fail(err,
                err->code == EFBIG    ? ENOSPC
                : err->code == ENOENT ? EIO
                                      : err->code,
                "cannot store the item: %s", strerror(err->code));
}

int upload_new(struct store *store, struct span key, struct upload **out, struct error *err)
{
    AUTO(upload_free) struct upload *upload = NULL;
    char path[PATH_MAX];
    struct stat status;
    TRY(store_path(store, key, path, err));
    if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return fail(err, EPERM, "the key's place in the store is taken by something else");
    NEW(upload, 1, err);
    upload->store = store;
    upload->output.fd = -1;
    bytes_put(&upload->key, key);
    TRY(bytes_check(&upload->key, err));
    if (output_open(&upload->output, path, 0666, err) != 0)
        return fail_storing(err);
    TRY(volume_new(&upload->volume, err));
    TRY(file_source_adopt(fcntl(upload->output.fd, F_DUPFD_CLOEXEC, 0), FILE_PRIVATE,
                          &upload->volume->source, err));
    TRY(builder_new(upload->volume, (struct read_rules){0}, &upload->builder, err));
    *out = TAKE(upload);
    return 0;
}

static int reserve(struct upload *upload, uint64_t size, struct error *err)
{
    struct store *store = upload->store;
    uint64_t more = round_up(size, BLOCK) - upload->reserved;
    LOCK(&store->mutex);
    if (more && size_add(store->used, more) > store->limit)
        return fail(err, EDQUOT, "the store would be over its limit of %s",
                    format_size(store->limit).text);
    store->used += more;
    upload->reserved += more;
    return 0;
}

static void release(struct store *store, uint64_t size)
{
    LOCK(&store->mutex);
    store->used -= min_u64(store->used, size);
}

void upload_free(struct upload *upload)
{
    if (!upload)
        return;
    release(upload->store, upload->reserved);
    builder_free(upload->builder);
    volume_close(upload->volume);
    output_close(&upload->output);
    bytes_free(&upload->key);
    free(upload);
}

int upload_announce(struct upload *upload, const struct announcement *announcement,
                    struct error *err)
{
    uint64_t data_offset = upload->size + announcement->descriptor.size;
    PROTOCOL_RULE(!upload->receiving && span_equal(announcement->key, bytes_span(&upload->key)),
                  err, "a TENSOR_PUT came before the stream's last item was complete");
    upload->descriptor_bytes += announcement->descriptor.size;
    if (upload->descriptor_bytes > MAX_UPLOAD_DESCRIPTORS)
        return fail(err, EDQUOT, "the item's descriptors are over the limit of 16 MiB");
    TRY(reserve(upload, data_offset + announcement->size, err));
    TRY(builder_add(
        upload->builder,
        &(struct new_item){.descriptor = announcement->descriptor, .data_offset = data_offset},
        err));
    if (write_at(upload->output.fd, announcement->descriptor, upload->size, err) != 0)
        return fail_storing(err);
    upload->size = data_offset + announcement->size;
    upload->inflow = (struct inflow){announcement->size, 0};
    upload->receiving = true;
    return 0;
}

int upload_end_tensor(struct upload *upload, bool *published, struct error *err)
{
    upload->receiving = false;
    *published = upload->volume->count > 0;
    if (!*published)
        return 0;
    upload->volume->source->size = upload->size;
    TRY(volume_verify(upload->volume, &(struct verification){0}, err));
    uint64_t replaced = cost_of(upload->output.path);
    if (output_commit(&upload->output, true, err) != 0)
        return fail_storing(err);
    upload->reserved = replaced; /* What upload_free() gives back. */
    return 0;
}
