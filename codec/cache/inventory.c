#include "codec/cache/inventory.h"

#include <fcntl.h>
#include <sys/stat.h>

enum { FINGERPRINT_LENGTH = 32 };

DEFINE_AUTO(closedir)

static DIR *open_holding(const struct cache_folder *folder, const char *name)
{
    AUTO(close) int fd = openat(folder->fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *files = fd < 0 ? NULL : fdopendir(fd);
    if (files)
        take_fd(&fd);
    return files;
}

/* Gives the next name, of which "." is one, or NULL. */
static const char *next_file(DIR *files, struct chunk *out)
{
    struct stat status;
    for (const struct dirent *file; (file = readdir(files));)
        if (strcmp(file->d_name, "..") != 0 &&
            fstatat(dirfd(files), file->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0) {
            out->bytes = (uint64_t)status.st_blocks * 512;
            out->last_used = status.st_mtim.tv_sec * 1000000 + status.st_mtim.tv_nsec / 1000;
            return file->d_name;
        }
    return NULL;
}

static void add_holding(const struct cache_folder *folder, const char *name,
                        struct inventory *inventory)
{
    AUTO(closedir) DIR *files = open_holding(folder, name);
    struct holding holding = {name, .pinned = mark_is_set(folder, name, MARK_PINNED)};
    struct chunk chunk = {.holding = LIST_COUNT(struct holding, &inventory->holdings)};
    if (!files)
        return;
    holding.in_use = holding.pinned || mark_is_set(folder, name, MARK_IN_USE);
    holding.litter = !holding.in_use && strlen(name) != FINGERPRINT_LENGTH;
    for (const char *file; (file = next_file(files, &chunk));) {
        holding.bytes += chunk.bytes;
        if (*file != '.' && chunk.last_used > holding.last_used)
            holding.last_used = chunk.last_used;
        if (parse_number(span_of(file), 10, &chunk.number)) {
            LIST_ADD(&inventory->chunks, chunk);
            holding.chunk_count++;
        }
    }
    LIST_ADD(&inventory->holdings, holding);
    inventory->bytes += holding.bytes;
}

int inventory_take(const struct cache_folder *folder, struct inventory *out, struct error *err)
{
    if (folder->fd >= 0)
        TRY(listing_read(path_of_fd(folder->fd).text, &out->names, err));
    for (size_t i = 0; i < out->names.count; i++)
        add_holding(folder, out->names.entries[i]->d_name, out);
    TRY(bytes_check(&out->holdings, err));
    return bytes_check(&out->chunks, err);
}

void inventory_free(struct inventory *inventory)
{
    listing_free(&inventory->names);
    bytes_free(&inventory->holdings);
    bytes_free(&inventory->chunks);
}

uint64_t holding_remove(const struct cache_folder *folder, const char *name)
{
    AUTO(closedir) DIR *files = open_holding(folder, name);
    struct chunk chunk;
    uint64_t bytes = 0;
    for (const char *file; files && (file = next_file(files, &chunk)); bytes += chunk.bytes)
        unlinkat(dirfd(files), file, 0);
    unlinkat(folder->fd, name, AT_REMOVEDIR);
    return bytes;
}
