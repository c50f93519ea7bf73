#include "codec/cache/entry.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <xxhash.h>
#if __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h> /* The same sums, twice as fast. */
#endif

#include "codec/base/hash.h"
#include "codec/cache/inventory.h"
#include "codec/cache/room.h"
#include "codec/source/blocks.h"

#define SUMS_SIZE (CACHE_CHUNK / CACHE_PAGE * sizeof(uint64_t))
#define SMALLEST_DIRECT (256 * KIB)
#define MAX_ABOUT_SIZE (2 * GIB)

/* Every lock on the ledger slows down the others. */
enum { MOST_MARKED = 4096 };

_Static_assert(SUMS_SIZE % SECTOR == 0, "the data must start on a sector");

struct sums {
    uint64_t of_page[CACHE_CHUNK / CACHE_PAGE]; /* 0: not stored. */
};

struct file_name {
    char text[NAME_MAX + 32];
};

static uint64_t seed_of(const char *name)
{
    return XXH3_64bits(name, strlen(name));
}

static uint64_t checksum(uint64_t seed, struct span data)
{
    uint64_t sum = XXH3_64bits_withSeed(data.data, data.size, seed);
    return sum ? sum : 1;
}

static struct sums sums_of(const struct cache_entry *entry, uint8_t *const *parts, size_t size,
                           uint64_t offset)
{
    struct sums sums = {0};
    uint64_t seed = seed_of(entry->name.text);
    for (size_t at = 0; at < size; at += CACHE_PAGE) {
        struct span page = {parts[at / CACHE_BLOCK] + at % CACHE_BLOCK,
                            min_u64(CACHE_PAGE, size - at)};
        sums.of_page[at / CACHE_PAGE] = checksum(seed + (offset + at) / CACHE_PAGE, page);
    }
    return sums;
}

static struct extent place_of_sums(size_t size, uint64_t offset)
{
    return (struct extent){offset % CACHE_CHUNK / CACHE_PAGE * sizeof(uint64_t),
                           divide_up(size, CACHE_PAGE) * sizeof(uint64_t)};
}

static struct extent place_of_data(size_t size, uint64_t offset)
{
    return (struct extent){SUMS_SIZE + offset % CACHE_CHUNK, round_up(size, SECTOR)};
}

/* Returns whether all of them are there. */
static bool read_sums(int fd, size_t size, uint64_t offset, struct sums *out)
{
    struct extent place = place_of_sums(size, offset);
    struct error ignored;
    *out = (struct sums){0};
    if (fd < 0 || read_at(fd, out, place.size, place.offset, &ignored) != 0)
        return false;
    for (size_t i = 0; i < place.size / sizeof(uint64_t); i++)
        if (!out->of_page[i])
            return false;
    return true;
}

static void mark_in_use(struct cache_entry *entry)
{
    if (!atomic_exchange(&entry->used, true) && entry->folder->entries_in_use < MOST_MARKED) {
        entry->marked = mark_set(entry->folder, entry->name.text, MARK_IN_USE);
        entry->folder->entries_in_use += entry->marked;
    }
}

void entry_pin(struct cache_entry *entry, bool pinned)
{
    if (pinned && !entry->pinned)
        mark_set(entry->folder, entry->name.text, MARK_PINNED);
    else if (!pinned && entry->pinned)
        mark_clear(entry->folder, entry->name.text, MARK_PINNED);
    entry->pinned = pinned;
}

bool entry_claim(const struct cache_entry *entry, uint64_t offset)
{
    return mark_set(entry->folder, entry->name.text, MARK_CLAIMS + offset / CACHE_BLOCK);
}

void entry_end_claim(const struct cache_entry *entry, uint64_t offset)
{
    mark_clear(entry->folder, entry->name.text, MARK_CLAIMS + offset / CACHE_BLOCK);
}

static int open_chunk(struct cache_entry *entry, uint64_t offset, int flags)
{
    struct file_name name;
    snprintf(name.text, sizeof name.text, "%s/%" PRIu64, entry->name.text, offset / CACHE_CHUNK);
    mark_in_use(entry);
    int fd = openat(entry->folder->fd, name.text, flags | O_NONBLOCK | O_CLOEXEC, 0600);
    if (fd >= 0)
        posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    return fd;
}

/* The mount's own page cache has what is read through it. A filesystem may refuse the flag. */
static void bypass_page_cache(int fd, bool bypass)
{
    fcntl(fd, F_SETFL, bypass ? O_DIRECT : 0);
}

bool entry_has(struct cache_entry *entry, size_t size, uint64_t offset)
{
    AUTO(close) int fd = open_chunk(entry, offset, O_RDONLY);
    return read_sums(fd, size, offset, &(struct sums){0});
}

uint64_t entry_next_missing(struct cache_entry *entry, uint64_t offset)
{
    for (offset -= offset % CACHE_BLOCK; offset < entry->size; offset += CACHE_BLOCK)
        if (!entry_has(entry, min_u64(CACHE_BLOCK, entry->size - offset), offset))
            return offset;
    return entry->size;
}

bool entry_read(struct cache_entry *entry, uint8_t *out, size_t size, uint64_t offset)
{
    AUTO(close) int fd = open_chunk(entry, offset, O_RDONLY);
    struct extent place = place_of_data(size, offset);
    struct sums stored;
    struct error ignored;
    if (!read_sums(fd, size, offset, &stored))
        return false;
    if (atomic_exchange(&entry->chunk_read_last, offset / CACHE_CHUNK) != offset / CACHE_CHUNK)
        futimens(fd, NULL); /* Its time says when it was last used. */
    bypass_page_cache(fd, size >= SMALLEST_DIRECT);
    if (read_at(fd, out, place.size, place.offset, &ignored) != 0)
        return false;
    struct sums found = sums_of(entry, &out, size, offset);
    return memcmp(&found, &stored, sizeof found) == 0;
}

static struct file_name name_of_about(const char *entry)
{
    struct file_name name;
    snprintf(name.text, sizeof name.text, "%s/about", entry);
    return name;
}

static int fail_to_write(const struct cache_entry *entry, struct error *err)
{
    return fail_errno(err, "cannot write to the cache %s", entry->folder->path);
}

/* A u64 checksum of the rest, the u64 size, the label after its u16 length, and the note. */
static int write_about(struct cache_entry *entry, struct ledger *ledger, struct span note,
                       struct error *err)
{
    AUTO_BYTES struct bytes content = {0};
    bytes_number(&content, 0, 8);
    bytes_number(&content, entry->size, 8);
    bytes_counted(&content, span_at(entry->label, strnlen(entry->label, UINT16_MAX)), 2);
    bytes_put(&content, note);
    TRY(bytes_check(&content, err));
    store_le(content.data,
             checksum(seed_of(entry->name.text), span_at(content.data + 8, content.size - 8)), 8);

    TRY(ledger_charge(ledger, SECTOR + round_up(content.size, SECTOR), entry->may_exceed, err));
    if (mkdirat(entry->folder->fd, entry->name.text, 0700) != 0 && errno != EEXIST)
        return fail_to_write(entry, err);
    AUTO(close)
    int fd = openat(entry->folder->fd, name_of_about(entry->name.text).text,
                    O_WRONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0600);
    if (fd < 0 || ftruncate(fd, (off_t)content.size) != 0)
        return fail_to_write(entry, err);
    return write_at(fd, bytes_span(&content), 0, err);
}

int entry_describe(struct cache_entry *entry, struct span note, struct error *err)
{
    AUTO_LEDGER struct ledger ledger = {0};
    TRY(ledger_open(entry->folder, &ledger, err));
    return write_about(entry, &ledger, note, err);
}

bool about_read(const struct cache_folder *folder, const char *name, struct bytes *content,
                struct about *out)
{
    char path[PATH_MAX];
    struct error ignored;
    if (path_format(path, &ignored, "%s/%s", path_of_fd(folder->fd).text,
                    name_of_about(name).text) ||
        read_file(path, MAX_ABOUT_SIZE, content, &ignored))
        return false;
    struct cursor in = {bytes_span(content), false};
    uint64_t sum = cursor_number(&in, 8);
    bool sound = sum == checksum(seed_of(name), in.rest);
    out->size = cursor_number(&in, 8);
    out->label = cursor_counted(&in, 2);
    out->note = in.rest;
    return sound && !in.overrun;
}

/* Takes the space under the ledger's lock, so that whoever counts the files sees it. */
static int allocate(struct cache_entry *entry, size_t size, uint64_t offset, int *fd,
                    struct error *err)
{
    AUTO_LEDGER struct ledger ledger = {0};
    struct extent place = place_of_data(size, offset);
    bool is_new = !entry_has(entry, size, offset);
    TRY(ledger_open(entry->folder, &ledger, err));
    if (faccessat(entry->folder->fd, name_of_about(entry->name.text).text, F_OK, 0) != 0)
        TRY(write_about(entry, &ledger, span_of(""), err));
    TRY(ledger_charge(&ledger, is_new ? SUMS_SIZE + place.size : 0, entry->may_exceed, err));
    *fd = open_chunk(entry, offset, O_WRONLY | O_CREAT);
    if (*fd < 0 ||
        (fallocate(*fd, 0, (off_t)place.offset, (off_t)place.size) != 0 && errno != EOPNOTSUPP))
        return fail_to_write(entry, err);
    return 0;
}

static int write_data(int fd, uint8_t *const *parts, size_t size, uint64_t offset)
{
    struct iovec pieces[CACHE_CHUNK / CACHE_BLOCK];
    struct extent place = place_of_data(size, offset);
    size_t last = (size - 1) / CACHE_BLOCK;
    for (size_t i = 0; i <= last; i++)
        pieces[i] = (struct iovec){parts[i], min_u64(CACHE_BLOCK, place.size - i * CACHE_BLOCK)};
    memset(parts[last] + (size - last * CACHE_BLOCK), 0, place.size - size);
    bypass_page_cache(fd, size >= SMALLEST_DIRECT);
    errno = ENOSPC; /* What a short write means. */
    if (pwritev(fd, pieces, (int)last + 1, (off_t)place.offset) != (ssize_t)place.size)
        return -1;
    bypass_page_cache(fd, false);
    return 0;
}

int entry_write(struct cache_entry *entry, uint8_t *const *parts, size_t size, uint64_t offset,
                struct error *err)
{
    AUTO(close) int fd = -1;
    struct sums sums = sums_of(entry, parts, size, offset);
    struct extent place = place_of_sums(size, offset);
    TRY(allocate(entry, size, offset, &fd, err));
    if (write_data(fd, parts, size, offset) != 0)
        return fail_to_write(entry, err);
    return write_at(fd, span_at(&sums, place.size), place.offset, err);
}

void entry_forget(struct cache_entry *entry, uint64_t offset)
{
    AUTO(close) int fd = open_chunk(entry, offset, O_WRONLY);
    struct extent place = place_of_sums(CACHE_BLOCK, offset);
    struct error ignored; /* What stays is found to be wrong again. */
    if (fd >= 0)
        write_at(fd, span_at(&(struct sums){0}, place.size), place.offset, &ignored);
}

int entry_open(struct cache_entry *entry, struct cache_folder *folder, struct span identity,
               const char *label, uint64_t size, struct error *err)
{
    static _Atomic uint64_t temporaries;
    *entry = (struct cache_entry){cache_folder_share(folder), .label = strdup(label), .size = size,
                                  .temporary = !identity.size, .chunk_read_last = NOT_SET};
    if (!entry->label)
        return fail_memory(err);
    if (identity.size)
        return fingerprint(identity, &entry->name, err);
    snprintf(entry->name.text, sizeof entry->name.text, "tmp-%016" PRIx64 "-%08" PRIx64,
             hash_seed(), temporaries++);
    return 0;
}

/* What stays behind is litter, or has no `about`, and goes in its turn. */
void entry_remove(struct cache_entry *entry)
{
    AUTO_LEDGER struct ledger ledger = {0};
    struct error ignored;
    if (entry->used && ledger_open(entry->folder, &ledger, &ignored) == 0)
        ledger.used -= min_u64(ledger.used, holding_remove(entry->folder, entry->name.text));
}

void entry_close(struct cache_entry *entry)
{
    if (entry->temporary)
        entry_remove(entry);
    entry_pin(entry, false);
    if (entry->marked) {
        mark_clear(entry->folder, entry->name.text, MARK_IN_USE);
        entry->folder->entries_in_use--;
    }
    cache_folder_close(entry->folder);
    free(entry->label);
}
