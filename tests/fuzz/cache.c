/* The input picks a file of a cache and a way to damage it, and the rest is written there. */
#include <fcntl.h>

#include "codec/cache/entry.h"
#include "codec/source/blocks.h"
#include "tests/fuzz/fuzz.h"

#define SIZE (CACHE_PAGE + 100)

static void damage(const struct cache_entry *entry, struct cursor in)
{
    static const char *const files[] = {"about", "0", "../ledger"};
    char path[PATH_MAX];
    struct error err;
    const char *file = files[cursor_number(&in, 1) % COUNT_OF(files)];
    uint64_t how = cursor_number(&in, 1);
    if (path_format(path, &err, "%s/%s", entry->name.text, file) != 0)
        abort();
    AUTO(close) int fd = openat(entry->folder->fd, path, O_WRONLY | (how % 2 ? O_TRUNC : 0));
    if (write_at(fd, in.rest, how / 2 * 100, &err) != 0)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static _Alignas(SECTOR) uint8_t stored[2 * CACHE_PAGE];
    static _Alignas(SECTOR) uint8_t found[2 * CACHE_PAGE];
    AUTO(cache_folder_close) struct cache_folder *folder = NULL;
    AUTO_ENTRY struct cache_entry entry = {0};
    AUTO_BYTES struct bytes content = {0};
    struct about about;
    struct error err;
    memset(stored, 'x', SIZE);
    if (cache_folder_open(&(struct cache_options){fuzz_folder(), .size = MIB}, &folder, &err) ||
        entry_open(&entry, folder, span_of(""), "label", SIZE, &err) ||
        entry_write(&entry, &(uint8_t *){stored}, SIZE, 0, &err))
        abort();
    damage(&entry, (struct cursor){span_at(data, size), false});

    if (entry_read(&entry, found, SIZE, 0) && memcmp(found, stored, SIZE) != 0)
        abort();
    if (about_read(folder, entry.name.text, &content, &about) &&
        (about.size != SIZE || !span_is(about.label, "label")))
        abort();
    if (entry_write(&entry, &(uint8_t *){stored}, SIZE, 0, &err) != 0 ||
        !entry_read(&entry, found, SIZE, 0))
        abort();
    return 0;
}
