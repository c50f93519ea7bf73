#include "codec/cache/folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <xxhash.h>

enum { MARK_BITS = 27 }; /* Each entry has so many marks, placed by a hash of its name. */

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static struct cache_folder *all;
static pthread_mutex_t marking = PTHREAD_MUTEX_INITIALIZER;

struct holders {
    struct map_entry entry; /* The key is the mark's place in the ledger. */
    unsigned count;
};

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

/* Returns an errno value, or 0. */
static int make_folders(char *path)
{
    int cause = 0;
    for (char *slash = path; slash;) {
        if ((slash = strchr(slash + 1, '/')))
            *slash = '\0';
        if (mkdir(path, 0700) != 0 && errno != EEXIST && !cause)
            cause = errno;
        if (slash)
            *slash = '/';
    }
    return cause;
}

static int enter(struct cache_folder *folder, struct error *err)
{
    struct stat status;
    int cause = make_folders(folder->path);
    if (lstat(folder->path, &status) != 0) {
        errno = cause ? cause : errno;
        return errno == ENOSPC || errno == EDQUOT
                   ? 0
                   : fail_errno(err, "cannot create the cache %s (choose another cache_dir)",
                                folder->path);
    }
    folder->fd = open(folder->path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder->fd < 0 && (errno == EMFILE || errno == ENFILE))
        return fail_errno(err, "cannot open the cache %s", folder->path);
    if (fstat(folder->fd, &status) != 0 || status.st_uid != geteuid() || status.st_mode & 077)
        return fail(err, EACCES,
                    "the cache %s is not a private folder of this user; remove it or choose "
                    "another cache_dir",
                    folder->path);
    folder->ledger = openat(folder->fd, "ledger", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    folder->probe = openat(folder->fd, "ledger", O_RDONLY | O_CLOEXEC);
    return 0;
}

static void folder_free(struct cache_folder *folder)
{
    close_at_exit(&folder->probe);
    close_at_exit(&folder->ledger);
    close_at_exit(&folder->fd);
    map_free(&folder->holders, free);
    free(folder);
}

DEFINE_AUTO(folder_free)

int cache_folder_open(const struct cache_options *options, struct cache_folder **out,
                      struct error *err)
{
    AUTO(folder_free) struct cache_folder *folder = NULL;
    char parent[PATH_MAX];
    NEW(folder, 1, err);
    folder->fd = folder->ledger = folder->probe = -1;
    folder->limit = folder->asked_limit = options->size;
    folder->owners = 1;
    pthread_mutex_init(&folder->mutex, NULL);
    TRY(choose_parent(options, parent, err));
    TRY(path_format(folder->path, err, "%s/hurray-%u", parent, geteuid()));

    LOCK(&opening);
    for (*out = all; *out; *out = (*out)->next)
        if (strcmp((*out)->path, folder->path) == 0 && (*out)->asked_limit == options->size) {
            (*out)->owners++;
            return 0;
        }
    TRY(enter(folder, err));
    folder->next = all;
    all = *out = TAKE(folder);
    return 0;
}

struct cache_folder *cache_folder_share(struct cache_folder *folder)
{
    LOCK(&opening);
    folder->owners++;
    return folder;
}

void cache_folder_close(struct cache_folder *folder)
{
    LOCK(&opening);
    if (!folder || --folder->owners)
        return;
    struct cache_folder **link = &all;
    while (*link != folder)
        link = &(*link)->next;
    *link = folder->next;
    folder_free(folder);
}

/* The first byte is left for the ledger's own lock. */
static struct flock lock_of(const char *entry, uint64_t mark, short type)
{
    uint64_t marks = (uint64_t)1 << MARK_BITS;
    uint64_t first = entry ? (XXH3_64bits(entry, strlen(entry)) >> 2 | marks) & -marks : 0;
    return (struct flock){.l_type = type, .l_start = (off_t)(first + mark % marks), .l_len = 1};
}

static bool try_lock(const struct cache_folder *folder, struct flock lock)
{
    return fcntl(folder->ledger, F_OFD_SETLK, &lock) == 0 || (errno != EAGAIN && errno != EACCES);
}

/* Without memory it goes uncounted, and the mark may end early. */
static void add_holder(struct map *map, uint64_t place)
{
    struct error ignored;
    struct holders *holders = map_find(map, place);
    if (holders) {
        holders->count++;
    } else if ((holders = allocate_raw(1, sizeof *holders))) {
        *holders = (struct holders){.entry.key = place, .count = 1};
        if (map_add(map, &holders->entry, &ignored) != 0)
            free(holders);
    }
}

/* Returns whether any are left. */
static bool remove_holder(struct map *map, uint64_t place)
{
    struct holders *holders = map_find(map, place);
    if (!holders || --holders->count)
        return holders;
    map_remove(map, &holders->entry);
    free(holders);
    return false;
}

bool mark_set(struct cache_folder *folder, const char *entry, uint64_t mark)
{
    if (mark >= MARK_CLAIMS)
        return try_lock(folder, lock_of(entry, mark, F_WRLCK));
    struct flock lock = lock_of(entry, mark, F_RDLCK);
    LOCK(&marking);
    add_holder(&folder->holders, (uint64_t)lock.l_start);
    return try_lock(folder, lock);
}

void mark_clear(struct cache_folder *folder, const char *entry, uint64_t mark)
{
    struct flock lock = lock_of(entry, mark, F_UNLCK);
    if (mark >= MARK_CLAIMS) {
        try_lock(folder, lock);
        return;
    }
    LOCK(&marking);
    if (!remove_holder(&folder->holders, (uint64_t)lock.l_start))
        try_lock(folder, lock);
}

bool mark_is_set(const struct cache_folder *folder, const char *entry, uint64_t mark)
{
    struct flock lock = lock_of(entry, mark, F_WRLCK);
    return fcntl(folder->probe, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

bool ledger_try_lock(const struct cache_folder *folder)
{
    return try_lock(folder, lock_of(NULL, 0, F_WRLCK));
}

void ledger_unlock(const struct cache_folder *folder)
{
    try_lock(folder, lock_of(NULL, 0, F_UNLCK));
}
