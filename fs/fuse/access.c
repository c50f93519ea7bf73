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
    int source; /* An O_PATH descriptor, if it is followed; or -1. */
    pthread_mutex_t mutex;
    struct grant grant;
    mode_t reach;
    uint64_t checked_at, changed_at;
};

/* An access list can shut out some of the group or of the others, which a mode cannot say. */
static bool has_access_list(const char *path)
{
    return getxattr(path, "system.posix_acl_access", NULL, 0) > 0;
}

/* Of the file's owner, its group and the others: the read bits of those who surely get through. */
static mode_t passed_by(const char *path, const struct stat *file)
{
    struct stat folder;
    if (stat(path, &folder) != 0)
        return errno == ENOENT && !file->st_nlink ? 0444 : 0;
    mode_t search = folder.st_mode & (has_access_list(path) ? 0100 : 0111);
    if (search == 0111)
        return 0444;
    return (folder.st_uid == file->st_uid && search & 0100 ? 0400 : 0) |
           (folder.st_gid == file->st_gid && (search & 0110) == 0110 ? 0040 : 0);
}

static mode_t reached_by(int source, const struct stat *file)
{
    char path[PATH_MAX] = "";
    mode_t bits = has_access_list(path_of_fd(source).text) ? 0400 : 0444;
    if (readlink(path_of_fd(source).text, path, sizeof path - 1) < 0)
        return 0;
    for (char *slash; (slash = strrchr(path, '/')) && slash != path;) {
        *slash = '\0';
        bits &= passed_by(path, file);
    }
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
    /* Deleting a source, and then the folder that hid it, shows it to nobody new. */
    if (access->rules.allow_other)
        access->reach = reached_by(source, &file) & (file.st_nlink ? 0444 : access->reach);
    mode_t readers = file.st_mode & access->reach;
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

int access_new(const struct access_rules *rules, int source, bool named, struct access **out,
               struct error *err)
{
    AUTO(access_free) struct access *access = NULL;
    struct stat status;
    NEW(access, 1, err);
    *access = (struct access){.rules = *rules, .source = -1, .reach = 0444};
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
    if (access)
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
