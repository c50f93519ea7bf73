#include "fs/fuse/way.h"

#include <fcntl.h>
#include <sys/xattr.h>

#include "codec/base/io.h"

struct way {
    struct map_entry entry; /* The key is a hash of the path. */
    struct way *above, *next;
    unsigned users; /* Callers, and the folders in it. One from before the mount has one more. */
    int fd;
    char path[]; /* As it was when it was opened. Empty for the root. */
};

void ways_free(struct ways *ways)
{
    map_free(&ways->by_path, NULL);
    for (struct way *way = ways->all, *next; way; way = next) {
        next = way->next;
        close(way->fd);
        free(way);
    }
}

void way_leave(struct way *way)
{
    if (way)
        way->users--;
}

/* Each comes before the one above it. */
void ways_prune(struct ways *ways)
{
    for (struct way **link = &ways->all, *way; (way = *link);) {
        if (way->users) {
            link = &way->next;
            continue;
        }
        *link = way->next;
        if (map_find(&ways->by_path, way->entry.key) == way)
            map_remove(&ways->by_path, &way->entry);
        way_leave(way->above);
        close(way->fd);
        free(way);
    }
}

static bool still_leads(const struct way *way, const char *path)
{
    char now[PATH_MAX];
    return strcmp(way->path, path) == 0 &&
           (!*path || (real_path_of_fd(way->fd, now) && strcmp(now, path) == 0));
}

static struct way *add_way(struct ways *ways, const char *path, struct way *above, uint64_t key)
{
    AUTO(close)
    int fd = openat(above ? above->fd : AT_FDCWD, above ? path_basename(path) : "/",
                    O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct way *way = fd < 0 ? NULL : allocate_zeroed(1, sizeof *way + strlen(path) + 1);
    struct error ignored; /* Then it is opened anew each time. */
    if (!way)
        return NULL;
    *way = (struct way){{.key = key}, above, ways->all, !ways->mounted, take_fd(&fd)};
    if (above)
        above->users++;
    memcpy(way->path, path, strlen(path) + 1);
    map_add(&ways->by_path, &way->entry, &ignored);
    return ways->all = way;
}

/* Gives NULL if it is not to be had. Once we are mounted, opening the mount point would have us
 * wait for our own answer. `path` is as it was afterwards. */
static struct way *find_way(struct ways *ways, char *path)
{
    uint64_t key = hash_span(0, span_of(path));
    struct way *known = map_find(&ways->by_path, key);
    struct way *above = NULL;
    char *slash = strrchr(path, '/');
    if (known && still_leads(known, path))
        return known;
    if (known)
        map_remove(&ways->by_path, &known->entry);
    if (ways->mounted && strcmp(path, ways->mount_point) == 0)
        return NULL;
    if (slash) {
        *slash = '\0';
        above = find_way(ways, path);
        *slash = '/';
    }
    return above || !slash ? add_way(ways, path, above, key) : NULL;
}

/* An access list can shut out some of the group or of the others, which a mode cannot say. */
static bool has_access_list(int fd)
{
    return getxattr(path_of_fd(fd).text, "system.posix_acl_access", NULL, 0) > 0;
}

static mode_t passed_by(int fd, const struct stat *file)
{
    struct stat folder;
    if (fstat(fd, &folder) != 0)
        return 0;
    mode_t search = folder.st_mode & (has_access_list(fd) ? 0100 : 0111);
    if (search == 0111)
        return 0444;
    return (folder.st_uid == file->st_uid && search & 0100 ? 0400 : 0) |
           (folder.st_gid == file->st_gid && (search & 0110) == 0110 ? 0040 : 0);
}

mode_t ways_admit(struct ways *ways, int fd, const struct stat *file, struct way **way)
{
    char path[PATH_MAX];
    if (!real_path_of_fd(fd, path))
        return 0;
    if (!S_ISDIR(file->st_mode) || !path[1])
        path[strrchr(path, '/') ? strrchr(path, '/') - path : 0] = '\0';
    if (!*way || strcmp((*way)->path, path) != 0) {
        way_leave(*way);
        if ((*way = find_way(ways, path)))
            (*way)->users++;
    }
    mode_t bits = !*way ? 0 : has_access_list(fd) ? 0400 : 0444;
    for (const struct way *step = *way; step && step->above; step = step->above)
        bits &= passed_by(step->fd, file);
    return bits;
}
