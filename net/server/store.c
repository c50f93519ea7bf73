#include "net/server/store.h"

#include <sys/stat.h>

#include "codec/volume/stem.h"
#include "net/wire/conventions.h"

#define EXTENSION ".hry"
#define BLOCK (4 * KIB) /* Even the smallest file costs this much. */
#define RECOUNT_MS 10000

static uint64_t cost_of(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 ? round_up((uint64_t)status.st_size, BLOCK) : 0;
}

/* With the lock held. */
static int count_files(struct store *store, struct error *err)
{
    AUTO_LISTING struct listing listing = {0};
    uint64_t filed = 0;
    TRY(listing_read(store->path, &listing, err));
    for (size_t i = 0; i < listing.count; i++) {
        char file[PATH_MAX];
        TRY(path_format(file, err, "%s/%s", store->path, listing.entries[i]->d_name));
        filed += cost_of(file);
    }
    store->filed = filed;
    store->counted_at = clock_ms();
    return 0;
}

/* Someone may have added or removed files by hand. */
static void recount_after(struct store *store, uint64_t age)
{
    struct error ignored; /* Writing meets it too. */
    if (clock_ms() >= store->counted_at + age)
        count_files(store, &ignored);
}

int store_open(const char *path, uint64_t limit, struct store **out, struct error *err)
{
    AUTO(free) struct store *store = NULL;
    NEW(store, 1, err);
    pthread_mutex_init(&store->mutex, NULL);
    store->limit = limit;
    if ((mkdir(path, 0700) != 0 && errno != EEXIST) || !realpath(path, store->path) ||
        access(path, W_OK) != 0)
        return fail_errno(err, "cannot use %s as a store", path);
    TRY(count_files(store, err));
    *out = TAKE(store);
    return 0;
}

int store_file_of(struct span key, char name[PATH_MAX], struct error *err)
{
    struct stem stem = stem_of_name(key);
    if (!key.size || !utf8_valid(key) || strstr(stem.text, "%~") ||
        span_skip(&key, RESERVED_PREFIX))
        return fail(err, EPERM,
                    "a key to store must be UTF-8, 1 to 200 bytes once escaped, and "
                    "not under " RESERVED_PREFIX);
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

uint64_t store_used(struct store *store)
{
    LOCK(&store->mutex);
    recount_after(store, RECOUNT_MS);
    return store->filed + store->promised;
}

/* The server's own paths are none of the client's business. */
static int fail_storing(int cause, struct error *err)
{
    int code = cause == EFBIG || cause == EDQUOT ? ENOSPC : cause;
    return fail(err, code == ENOSPC || code == ENOMEM ? code : EIO, "cannot change the store: %s",
                strerror(cause));
}

int store_remove(struct store *store, struct span key, struct error *err)
{
    char path[PATH_MAX];
    TRY(store_path(store, key, path, err));
    LOCK(&store->mutex);
    uint64_t cost = cost_of(path);
    if (unlink(path) != 0)
        return errno == ENOENT ? fail(err, ENOENT, "the store has nothing with this key")
                               : fail_storing(errno, err);
    store->filed -= min_u64(store->filed, cost);
    store->changes++;
    return sync_folder_of(path, err) ? fail_storing(err->code, err) : 0;
}

int store_draft_open(struct store *store, struct span key, struct store_draft *out,
                     struct error *err)
{
    char path[PATH_MAX];
    struct stat status;
    *out = (struct store_draft){store, .output = OUTPUT_NONE};
    TRY(store_path(store, key, path, err));
    if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return fail(err, EPERM, "the key's place in the store is taken by something else");
    return output_open(&out->output, path, 0666, err) ? fail_storing(err->code, err) : 0;
}

int store_draft_reserve(struct store_draft *draft, uint64_t size, struct error *err)
{
    struct store *store = draft->store;
    uint64_t more = round_up(size, BLOCK) - draft->reserved;
    LOCK(&store->mutex);
    uint64_t wanted = size_add(store->promised, more);
    recount_after(store, size_add(store->filed, wanted) > store->limit ? 0 : RECOUNT_MS);
    if (more && size_add(store->filed, wanted) > store->limit)
        return fail(err, EDQUOT,
                    "the store would be over its limit of %s; make room with hurray rm",
                    format_size(store->limit).text);
    store->promised = wanted;
    draft->reserved += more;
    return 0;
}

int store_draft_write(struct store_draft *draft, struct span data, uint64_t offset,
                      struct error *err)
{
    return write_at(draft->output.fd, data, offset, err) ? fail_storing(err->code, err) : 0;
}

int store_draft_publish(struct store_draft *draft, struct error *err)
{
    struct store *store = draft->store;
    if (fsync(draft->output.fd) != 0) /* The long part, and so before the lock. */
        return fail_storing(errno, err);
    LOCK(&store->mutex);
    store->filed -= min_u64(store->filed, cost_of(draft->output.path));
    int result = output_commit(&draft->output, true, err);
    store->filed += cost_of(draft->output.path);
    store->promised -= draft->reserved;
    draft->reserved = 0;
    store->changes++;
    return result ? fail_storing(err->code, err) : 0;
}

void store_draft_close(struct store_draft *draft)
{
    output_close(&draft->output);
    LOCK(&draft->store->mutex);
    draft->store->promised -= draft->reserved;
}
