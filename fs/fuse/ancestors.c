#include "fs/fuse/ancestors.h"

#include <fcntl.h>
#include <sys/xattr.h>

#include "codec/base/io.h"

struct ancestor {
    struct map_entry entry; /* The key is a hash of the path. */
    struct ancestor *above, *next;
    unsigned users; /* Callers, and the folders in it. One from before the mount has one more. */
    int fd;
    char path[]; /* As it was when it was opened. Empty for the root. */
};

void ancestors_free(struct ancestors *ancestors)
{
    map_free(&ancestors->by_path, NULL);
    for (struct ancestor *folder = ancestors->all, *next; folder; folder = next) {
        next = folder->next;
        close(folder->fd);
        free(folder);
    }
}

void ancestor_release(struct ancestor *folder)
{
    if (folder)
        folder->users--;
}

/* Each comes before the one above it. */
void ancestors_prune(struct ancestors *ancestors)
{
    for (struct ancestor **link = &ancestors->all, *folder; (folder = *link);) {
        if (folder->users) {
            link = &folder->next;
            continue;
        }
        *link = folder->next;
        if (map_find(&ancestors->by_path, folder->entry.key) == folder)
            map_remove(&ancestors->by_path, &folder->entry);
        ancestor_release(folder->above);
        close(folder->fd);
        free(folder);
    }
}

static bool is_still_at(const struct ancestor *folder, const char *path)
{
    char now[PATH_MAX];
    return strcmp(folder->path, path) == 0 &&
           (!*path || (real_path_of_fd(folder->fd, now) && strcmp(now, path) == 0));
}

static struct ancestor *add_ancestor(struct ancestors *ancestors, const char *path,
                                     struct ancestor *above, uint64_t key)
{
    AUTO(close)
    int fd = openat(above ? above->fd : AT_FDCWD, above ? path_basename(path) : "/",
                    O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct ancestor *folder = fd < 0 ? NULL : allocate_zeroed(1, sizeof *folder + strlen(path) + 1);
    struct error ignored; /* Then it is opened anew each time. */
    if (!folder)
        return NULL;
    *folder =
        (struct ancestor){{.key = key}, above, ancestors->all, !ancestors->mounted, take_fd(&fd)};
    if (above)
        above->users++;
    memcpy(folder->path, path, strlen(path) + 1);
    map_add(&ancestors->by_path, &folder->entry, &ignored);
    return ancestors->all = folder;
}

/* Gives NULL if it is not to be had. Once we are mounted, opening the mount point would have us
 * wait for our own answer. `path` is as it was afterwards. */
static struct ancestor *find_ancestor(struct ancestors *ancestors, char *path)
{
    uint64_t key = hash_span(0, span_of(path));
    struct ancestor *known = map_find(&ancestors->by_path, key);
    struct ancestor *above = NULL;
    char *slash = strrchr(path, '/');
    if (known && is_still_at(known, path))
        return known;
    if (known)
        map_remove(&ancestors->by_path, &known->entry);
    if (ancestors->mounted && strcmp(path, ancestors->mount_point) == 0)
        return NULL;
    if (slash) {
        *slash = '\0';
        above = find_ancestor(ancestors, path);
        *slash = '/';
    }
    return above || !slash ? add_ancestor(ancestors, path, above, key) : NULL;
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

mode_t ancestors_admit(struct ancestors *ancestors, int fd, const struct stat *file,
                       struct ancestor **nearest)
{
    char path[PATH_MAX];
    if (!real_path_of_fd(fd, path))
        return 0;
    if (!S_ISDIR(file->st_mode) || !path[1])
        path[strrchr(path, '/') ? strrchr(path, '/') - path : 0] = '\0';
    if (!*nearest || strcmp((*nearest)->path, path) != 0) {
        ancestor_release(*nearest);
        if ((*nearest = find_ancestor(ancestors, path)))
            (*nearest)->users++;
    }
    mode_t bits = !*nearest ? 0 : has_access_list(fd) ? 0400 : 0444;
    for (const struct ancestor *step = *nearest; step && step->above; step = step->above)
        bits &= passed_by(step->fd, file);
    return bits;
}
