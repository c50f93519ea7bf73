#include "fs/fuse/access.h"

#include <fcntl.h>
#include <sys/xattr.h>

#include "codec/base/io.h"
#include "codec/base/wait.h"

#define FRESH_MS 100
#define SETTLED_MS (2000 * ACCESS_SECONDS) /* By then the kernel has asked again. */

struct grant {
    uid_t uid;
    gid_t gid;
    mode_t mode; /* Read bits only. */
};

struct access {
    struct access_rules rules;
    const char *mount_point;
    int source; /* An O_PATH descriptor, if it is followed; or -1. */
    pthread_mutex_t mutex;
    char way[PATH_MAX];   /* The folder of the source, as it was last seen. */
    struct bytes folders; /* int: descriptors for it and for those above it. */
    bool way_is_known;
    struct grant grant;
    uint64_t checked_at, changed_at;
};

static void close_folders(struct access *access)
{
    LIST_EACH(const int, folder, &access->folders)
        close(*folder);
    access->folders.size = 0;
}

/* Holding the folders lets us see them when they are deleted, or covered by our own mount. */
static bool open_folders(struct access *access)
{
    char path[PATH_MAX];
    memcpy(path, access->way, sizeof path);
    for (char *slash; (slash = strrchr(path, '/')); *slash = '\0') {
        int folder = open(path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (folder < 0)
            return false;
        LIST_ADD(&access->folders, folder);
    }
    return !access->folders.failed;
}

static bool is_within(const char *path, const char *folder)
{
    struct span rest = span_of(path);
    return span_skip(&rest, folder) && (!rest.size || *rest.data == '/');
}

/* Once we are mounted, a path through the mount point would have us wait for our own answer. */
static bool find_way(struct access *access)
{
    char way[PATH_MAX] = "";
    if (readlink(path_of_fd(access->source).text, way, sizeof way - 1) < 0)
        return false;
    way[strrchr(way, '/') ? strrchr(way, '/') - way : 0] = '\0';
    if (access->way_is_known && strcmp(way, access->way) == 0)
        return true;
    close_folders(access);
    memcpy(access->way, way, sizeof way);
    bool covered = access->checked_at && is_within(way, access->mount_point);
    access->way_is_known = !covered && open_folders(access);
    return access->way_is_known;
}

/* An access list can shut out some of the group or of the others, which a mode cannot say. */
static bool has_access_list(int fd)
{
    return getxattr(path_of_fd(fd).text, "system.posix_acl_access", NULL, 0) > 0;
}

/* Of the file's owner, its group and the others: the read bits of those who surely get through. */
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

static mode_t reached_by(struct access *access, const struct stat *file)
{
    mode_t bits = !find_way(access) ? 0 : has_access_list(access->source) ? 0400 : 0444;
    LIST_EACH(const int, folder, &access->folders)
        bits &= passed_by(*folder, file);
    return bits;
}

/* A server or an unnamed pipe has no mode to go by, so there allow_other is taken at its word. */
static struct grant grant_of(struct access *access, int source)
{
    struct grant grant = {geteuid(), getegid(), access->rules.allow_other ? 0444 : 0400};
    struct stat file;
    if (source < 0)
        return grant;
    if (fstat(source, &file) != 0)
        return (struct grant){grant.uid, grant.gid, 0400};
    mode_t readers = file.st_mode & (access->rules.allow_other ? reached_by(access, &file) : 0444);
    if (access->rules.allow_other && grant.uid == 0 && readers & 0400)
        grant.uid = file.st_uid;
    /* An owner who is kept out would otherwise get in as one of the others. */
    if (file.st_uid != grant.uid && !(file.st_mode & 0400))
        readers = 0;
    return (struct grant){grant.uid, file.st_gid, 0400 | readers};
}

static void decide(struct access *access, int source)
{
    const struct access_rules *rules = &access->rules;
    struct grant grant = grant_of(access, source);
    if (rules->uid != NOT_SET)
        grant.uid = (uid_t)rules->uid;
    if (rules->gid != NOT_SET)
        grant.gid = (gid_t)rules->gid;
    if (rules->umask != NOT_SET)
        grant.mode &= (mode_t)~rules->umask;
    access->checked_at = clock_ms();
    if (memcmp(&grant, &access->grant, sizeof grant) != 0)
        access->changed_at = access->checked_at;
    access->grant = grant;
}

int access_new(const struct access_rules *rules, int source, bool named, const char *mount_point,
               struct access **out, struct error *err)
{
    AUTO(access_free) struct access *access = NULL;
    struct stat status;
    NEW(access, 1, err);
    *access = (struct access){.rules = *rules, .mount_point = mount_point, .source = -1};
    pthread_mutex_init(&access->mutex, NULL);
    if (!named && fstat(source, &status) == 0 && S_ISFIFO(status.st_mode))
        source = -1;
    /* Not a copy of the descriptor, which would hide from a pipe's writer that we have left. */
    if (source >= 0 && rules->allow_other &&
        (access->source = open(path_of_fd(source).text, O_PATH | O_CLOEXEC)) < 0)
        return fail_errno(err, "cannot examine the source");
    decide(access, source);
    access->changed_at = 0;
    *out = TAKE(access);
    return 0;
}

void access_free(struct access *access)
{
    if (!access)
        return;
    close_folders(access);
    bytes_free(&access->folders);
    close_at_exit(&access->source);
    free(access);
}

bool access_can_change(const struct access *access)
{
    return access->source >= 0;
}

void access_apply(struct access *access, struct stat *status)
{
    LOCK(&access->mutex);
    if (access_can_change(access) && clock_ms() >= access->checked_at + FRESH_MS)
        decide(access, access->source);
    mode_t mode = access->grant.mode;
    status->st_uid = access->grant.uid;
    status->st_gid = access->grant.gid;
    status->st_mode |= S_ISDIR(status->st_mode) ? mode | mode >> 2 : mode;
}

/* A request does not name its caller's other groups, so for a moment they count for nothing. */
bool access_admits(struct access *access, uid_t uid, gid_t gid)
{
    if (!access_can_change(access) || uid == geteuid() || uid == 0)
        return true;
    LOCK(&access->mutex);
    decide(access, access->source);
    const struct grant *grant = &access->grant;
    if (!access->changed_at || clock_ms() >= access->changed_at + SETTLED_MS)
        return true;
    mode_t needed = uid == grant->uid ? 0400 : gid == grant->gid ? 0040 : 0044;
    return (grant->mode & needed) == needed;
}
