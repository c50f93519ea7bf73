#include "codec/source/cache_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "codec/base/hash.h"
#include "codec/base/sort.h"

#define DEFAULT_LIMIT (64 * GIB)
#define MAX_COPIES 256
#define OPEN_FOLDER (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

/* Under sudo these variables can still name the caller's home, which is not ours to write to. */
static const char *own_folder(const char *variable)
{
    const char *path = secure_getenv(variable);
    struct stat status;
    return path && *path == '/' && (stat(path, &status) != 0 || status.st_uid == geteuid()) ? path
                                                                                            : NULL;
}

static int choose_parent(const struct cache_options *options, char parent[PATH_MAX],
                         struct error *err)
{
    const char *chosen = options->dir ? options->dir : own_folder("XDG_CACHE_HOME");
    const char *home = own_folder("HOME");
    if (chosen)
        return path_format(parent, err, "%s", chosen);
    return home ? path_format(parent, err, "%s/.cache", home)
                : path_format(parent, err, "%s", geteuid() == 0 ? "/var/cache" : "/var/tmp");
}

static void make_folders(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    mkdir(path, 0700);
}

static int open_root(const struct cache_options *options, char root[PATH_MAX], uint64_t *limit,
                     struct error *err)
{
    char parent[PATH_MAX];
    char path[PATH_MAX];
    struct stat status;
    struct statvfs space;
    TRY(choose_parent(options, parent, err));
    TRY(path_format(path, err, "%s/hurray-%u", parent, geteuid()));
    make_folders(path);
    if (lstat(path, &status) != 0 || !realpath(path, root) || statvfs(root, &space) != 0)
        return fail_errno(err, "cannot create the cache %s (choose another cache_dir)", path);
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || status.st_mode & 077)
        return fail(err, EACCES,
                    "the cache %s is not a private folder of this user; remove it or choose "
                    "another cache_dir",
                    path);
    *limit =
        options->size ? options->size : min_u64(DEFAULT_LIMIT, space.f_bavail * space.f_frsize / 2);
    return 0;
}

int cache_open_spool(const struct cache_options *options, int *fd, uint64_t *limit,
                     struct error *err)
{
    char root[PATH_MAX];
    TRY(open_root(options, root, limit, err));
    return open_scratch(root, fd, err);
}

int cache_check_limit(uint64_t size, uint64_t limit, struct error *err)
{
    return size > limit
               ? fail(err, ENOSPC, "the data does not fit the cache limit of %s; raise cache_size",
                      format_size(limit).text)
               : 0;
}

/* A locked descriptor, or -1. The folder may be removed by the lock's last holder meanwhile. */
static int lock_folder(const char *path, struct stat *status)
{
    AUTO(close) int fd = open(path, OPEN_FOLDER);
    bool locked = fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0;
    return locked && fstat(fd, status) == 0 && status->st_nlink ? take_fd(&fd) : -1;
}

/* Counts the bytes in a folder that is idle, and removes it if asked to. */
static uint64_t visit_idle(const char *root, const char *name, bool remove, uint64_t *last_used)
{
    char path[PATH_MAX];
    struct error ignored; /* What cannot be counted cannot be removed either. */
    struct stat status;
    AUTO_LISTING struct listing files = {0};
    AUTO(close)
    int fd = path_format(path, &ignored, "%s/%s", root, name) ? -1 : lock_folder(path, &status);
    if (fd < 0 || listing_read(path, &files, &ignored) != 0)
        return 0;
    *last_used =
        (uint64_t)status.st_mtim.tv_sec * 1000 + (uint64_t)status.st_mtim.tv_nsec / 1000000;

    uint64_t size = 4 * KIB;
    for (size_t i = 0; i < files.count; i++) {
        if (fstatat(fd, files.entries[i]->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
            size += (uint64_t)status.st_blocks * 512;
        if (remove)
            unlinkat(fd, files.entries[i]->d_name, 0);
    }
    if (remove)
        rmdir(path);
    return size;
}

void cache_folder_make_room(struct cache_folder *folder, uint64_t own_bytes)
{
    struct error ignored;
    AUTO_LISTING struct listing all = {0};
    LOCK(&folder->mutex);
    if (!folder->idle_bytes || size_add(folder->idle_bytes, own_bytes) <= folder->limit ||
        listing_read(folder->root, &all, &ignored) != 0)
        return;
    AUTO(free) struct pair *by_age = allocate_zeroed(all.count, sizeof *by_age);
    if (!by_age)
        return;

    uint64_t idle = 0;
    for (size_t i = 0; i < all.count; i++) {
        by_age[i].value = i;
        idle += visit_idle(folder->root, all.entries[i]->d_name, false, &by_age[i].key);
    }
    sort_pairs(by_age, all.count);
    for (size_t i = 0; i < all.count && idle + own_bytes > folder->limit; i++)
        idle -= min_u64(idle, visit_idle(folder->root, all.entries[by_age[i].value]->d_name, true,
                                         &by_age[i].key));
    folder->idle_bytes = idle;
}

int cache_folder_open(const struct cache_options *options, struct span identity,
                      struct cache_folder **out, struct error *err)
{
    AUTO(cache_folder_close) struct cache_folder *folder = NULL;
    struct short_text name;
    struct stat status;
    NEW(folder, 1, err);
    folder->fd = -1;
    folder->idle_bytes = UINT64_MAX;
    pthread_mutex_init(&folder->mutex, NULL);
    TRY(open_root(options, folder->root, &folder->limit, err));
    TRY(fingerprint(identity, &name, err));
    for (unsigned copy = 0; folder->fd < 0; copy++) {
        TRY(path_format(folder->path, err, "%s/%s.%u", folder->root, name.text, copy));
        if (copy == MAX_COPIES || (mkdir(folder->path, 0700) != 0 && errno != EEXIST))
            return fail_errno(err, "cannot create %s", folder->path);
        folder->fd = lock_folder(folder->path, &status);
    }
    *out = TAKE(folder);
    return 0;
}

void cache_folder_close(struct cache_folder *folder)
{
    if (!folder)
        return;
    /* An empty folder goes. The time of any other says when it was last used. */
    if (folder->fd >= 0 && rmdir(folder->path) != 0)
        futimens(folder->fd, NULL);
    close_at_exit(&folder->fd);
    free(folder);
}

int cache_describe_folder(const struct cache_folder *folder, struct block_counts counts,
                          uint64_t write_failures, json_t *status, struct error *err)
{
    return json_put(status, "cache",
                    json_pack("{so so so so so}", "dir", json_from_text(span_of(folder->path)),
                              "limit", json_from_u64(folder->limit), "bytes",
                              json_from_u64(counts.held_bytes), "fetched_bytes",
                              json_from_u64(counts.loaded_bytes), "write_failures",
                              json_from_u64(write_failures)),
                    err);
}
