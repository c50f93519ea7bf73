#include "codec/cache/room.h"

#include <stdio.h>
#include <sys/statvfs.h>

#include "codec/base/sort.h"
#include "codec/cache/inventory.h"

#define DEFAULT_LIMIT (64 * GIB)
#define MOST_LEFT_FREE (4 * GIB)
#define STEPS 16
#define LOCK_PATIENCE_MS 10000
#define UNKNOWN UINT64_MAX
/* An entry without chunks is a note of what an address held. It is small, and has to outlast the
 * data that it names. */
#define NOTE_HEAD_START_US (INT64_C(30) * 86400 * 1000000)

/* The figure is followed by its complement. */
static uint64_t read_ledger(const struct cache_folder *folder)
{
    uint64_t stored[2];
    return pread(folder->probe, stored, sizeof stored, 0) == sizeof stored &&
                   stored[0] == ~stored[1]
               ? stored[0]
               : UNKNOWN;
}

static uint64_t bytes_in_use(const struct cache_folder *folder)
{
    uint64_t used = read_ledger(folder);
    return used == UNKNOWN ? 0 : used;
}

struct disk {
    uint64_t size;
    uint64_t room; /* What would be free without the cache. */
};

static struct disk disk_of(const struct cache_folder *folder, uint64_t used)
{
    struct statvfs space;
    if (fstatvfs(folder->fd, &space) != 0)
        return (struct disk){0};
    if (!space.f_blocks) /* It has no size, as ramfs. */
        return (struct disk){UINT64_MAX, UINT64_MAX};
    return (struct disk){space.f_blocks * space.f_frsize, space.f_bavail * space.f_frsize + used};
}

static uint64_t disk_allows(const struct cache_folder *folder, uint64_t used)
{
    struct disk disk = disk_of(folder, used);
    return disk.room - min_u64(min_u64(MOST_LEFT_FREE, disk.size / 10), disk.room / 2);
}

uint64_t cache_limit(struct cache_folder *folder)
{
    if (!folder->limit)
        folder->limit = min_u64(DEFAULT_LIMIT, disk_of(folder, bytes_in_use(folder)).room / 2);
    return folder->limit;
}

uint64_t cache_step(struct cache_folder *folder)
{
    return cache_limit(folder) / STEPS;
}

int cache_check_limit(uint64_t size, uint64_t limit, struct error *err)
{
    return size > limit
               ? fail(err, ENOSPC, "the data does not fit the cache limit of %s; raise cache_size",
                      format_size(limit).text)
               : 0;
}

static int check_disk(const struct cache_folder *folder, uint64_t used, uint64_t size,
                      struct error *err)
{
    return size > disk_allows(folder, used)
               ? fail(err, ENOSPC, "the disk of the cache %s is too full; choose another cache_dir",
                      folder->path)
               : 0;
}

int cache_check_room(struct cache_folder *folder, uint64_t size, struct error *err)
{
    TRY(check_disk(folder, bytes_in_use(folder), size, err));
    return cache_check_limit(size, cache_limit(folder), err);
}

static void remove_holding(struct ledger *ledger, struct holding *holding)
{
    holding_remove(ledger->folder, holding->name);
    ledger->used -= holding->bytes;
    holding->bytes = holding->chunk_count = 0;
}

static int recount(struct ledger *ledger, struct inventory *inventory, struct error *err)
{
    TRY(inventory_take(ledger->folder, inventory, err));
    ledger->used = inventory->bytes;
    ledger->folder->added = 0;
    LIST_EACH(struct holding, holding, &inventory->holdings)
        if (holding->litter)
            remove_holding(ledger, holding);
    return 0;
}

static void remove_chunk(struct ledger *ledger, struct holding *holding, const struct chunk *chunk)
{
    char path[PATH_MAX];
    if (holding->chunk_count <= 1 && !holding->in_use) {
        remove_holding(ledger, holding);
        return;
    }
    snprintf(path, sizeof path, "%s/%" PRIu64, holding->name, chunk->number);
    if (unlinkat(ledger->folder->fd, path, 0) != 0)
        return;
    ledger->used -= chunk->bytes;
    holding->bytes -= chunk->bytes;
    holding->chunk_count--;
}

/* Entries that are not in use go first, and among equals what was read longest ago. */
static int evict(struct ledger *ledger, struct inventory *inventory, uint64_t target,
                 struct error *err)
{
    AUTO(free) struct pair *order = NULL;
    struct holding *holdings = LIST_ITEMS(struct holding, &inventory->holdings);
    for (size_t i = 0; i < LIST_COUNT(struct holding, &inventory->holdings); i++) {
        struct chunk note = {i, .last_used = holdings[i].last_used + NOTE_HEAD_START_US};
        if (!holdings[i].chunk_count)
            LIST_ADD(&inventory->chunks, note);
    }
    const struct chunk *chunks = LIST_ITEMS(struct chunk, &inventory->chunks);
    size_t count = LIST_COUNT(struct chunk, &inventory->chunks);
    TRY(bytes_check(&inventory->chunks, err));
    NEW(order, count, err);
    for (size_t i = 0; i < count; i++)
        order[i] = (struct pair){(uint64_t)holdings[chunks[i].holding].in_use << 63 |
                                     (uint64_t)chunks[i].last_used >> 1,
                                 i};
    sort_pairs(order, count);
    for (size_t i = 0; i < count && ledger->used > target; i++) {
        const struct chunk *chunk = &chunks[order[i].value];
        if (!holdings[chunk->holding].pinned && holdings[chunk->holding].bytes)
            remove_chunk(ledger, &holdings[chunk->holding], chunk);
    }
    return 0;
}

/* Makes more room than is needed, so that the files are not counted for every block. */
static int make_room(struct ledger *ledger, uint64_t size, struct error *err)
{
    AUTO_INVENTORY struct inventory inventory = {0};
    TRY(recount(ledger, &inventory, err));
    uint64_t most = min_u64(cache_limit(ledger->folder), disk_allows(ledger->folder, ledger->used));
    return ledger->used + size > most
               ? evict(ledger, &inventory, most - min_u64(most, most / STEPS + size), err)
               : 0;
}

int ledger_charge(struct ledger *ledger, uint64_t size, bool may_exceed, struct error *err)
{
    struct cache_folder *folder = ledger->folder;
    uint64_t limit = cache_limit(folder);
    if (ledger->used + size > min_u64(limit, disk_allows(folder, ledger->used)) ||
        folder->added > cache_step(folder)) {
        TRY(make_room(ledger, size, err));
        TRY(check_disk(folder, ledger->used, ledger->used + size, err));
    }
    if (!may_exceed)
        TRY(cache_check_limit(ledger->used + size, limit, err));
    ledger->used += size;
    folder->added += size;
    return 0;
}

int ledger_prune(struct ledger *ledger, uint64_t *freed, struct error *err)
{
    AUTO_INVENTORY struct inventory inventory = {0};
    TRY(recount(ledger, &inventory, err));
    LIST_EACH(struct holding, holding, &inventory.holdings)
        if (!holding->in_use)
            remove_holding(ledger, holding);
    *freed = inventory.bytes - ledger->used;
    return 0;
}

/* Its holder may have been stopped. */
static int await_ledger(const struct cache_folder *folder, struct error *err)
{
    if (folder->ledger < 0)
        return fail(err, ENOSPC, "cannot write to the cache %s; choose another cache_dir",
                    folder->path);
    for (uint64_t deadline = clock_ms() + LOCK_PATIENCE_MS; !ledger_try_lock(folder);) {
        if (clock_ms() >= deadline)
            return fail(err, EBUSY, "another process does not let go of the cache %s",
                        folder->path);
        TRY(wait_ms(1, err));
    }
    return 0;
}

int ledger_open(struct cache_folder *folder, struct ledger *out, struct error *err)
{
    AUTO_INVENTORY struct inventory inventory = {0};
    pthread_mutex_lock(&folder->mutex);
    *out = (struct ledger){folder, UNKNOWN};
    TRY(await_ledger(folder, err));
    out->used = read_ledger(folder);
    return out->used == UNKNOWN ? recount(out, &inventory, err) : 0;
}

/* If the figure cannot be written, the next holder counts. */
void ledger_close(struct ledger *ledger)
{
    uint64_t stored[2] = {ledger->used, ~ledger->used};
    struct error ignored;
    if (!ledger->folder)
        return;
    if (ledger->used != UNKNOWN)
        write_at(ledger->folder->ledger, span_at(stored, sizeof stored), 0, &ignored);
    ledger_unlock(ledger->folder);
    pthread_mutex_unlock(&ledger->folder->mutex);
}

int cache_describe(struct cache_folder *folder, json_t *status, struct error *err)
{
    return json_put(status, "cache",
                    json_pack("{so so so so so}", "dir", json_from_text(span_of(folder->path)),
                              "limit", json_from_u64(cache_limit(folder)), "bytes",
                              json_from_u64(bytes_in_use(folder)), "fetched_bytes",
                              json_from_u64(folder->fetched_bytes), "write_failures",
                              json_from_u64(folder->write_failures)),
                    err);
}

int cache_open_spool(const struct cache_options *options, int *fd, uint64_t *limit,
                     struct error *err)
{
    AUTO(cache_folder_close) struct cache_folder *folder = NULL;
    TRY(cache_folder_open(options, &folder, err));
    *limit = cache_limit(folder);
    return open_scratch(folder->path, fd, err);
}
