#include "fs/fuse/access.h"

#include "fs/fuse/ancestors.h"

#define FRESH_MS 100
#define SETTLED_MS (2000 * ACCESS_SECONDS) /* By then the kernel has asked again. */

struct grant {
    uid_t uid;
    gid_t gid;
    mode_t mode; /* Read bits only. */
};

/* The grant that a volume's origins gave when they were last checked. */
struct volume_grant {
    struct map_entry entry; /* The key is the volume's address. */
    struct volume *volume;
    struct grant grant;
    uint64_t checked_at, changed_at;
    struct ancestor *folders[]; /* The one that holds each origin. */
};

struct access {
    struct access_rules rules;
    bool can_change;
    struct grant fixed; /* Unless it can. */
    pthread_mutex_t mutex;
    struct ancestors ancestors;
    struct map by_volume;
};

static struct grant private_grant(void)
{
    return (struct grant){geteuid(), getegid(), 0400};
}

/* Who can read a file whose own read bits are `readers`, as bits for another owner and group. */
static mode_t as_seen_by(const struct grant *grant, const struct stat *file, mode_t readers)
{
    mode_t anyone = (readers & 0044) == 0044 ? 0444 : 0;
    /* An owner who is kept out would otherwise get in as one of the others. */
    if (file->st_uid != geteuid() && !(file->st_mode & 0400))
        return 0;
    return ((file->st_uid == grant->uid ? readers : anyone) & 0400) |
           ((file->st_gid == grant->gid ? readers : anyone) & 0044);
}

/* The first origin names the owner and the group. */
static struct grant grant_of(struct access *access, const struct volume *volume,
                             struct volume_grant *known)
{
    struct grant grant = {.mode = 0444};
    const int *origins = LIST_ITEMS(int, &volume->origins);
    for (size_t i = 0; i < LIST_COUNT(int, &volume->origins); i++) {
        struct stat file;
        if (fstat(origins[i], &file) != 0)
            return private_grant();
        if (!i)
            grant = (struct grant){file.st_uid, file.st_gid, 0444};
        grant.mode &= as_seen_by(&grant, &file,
                                 file.st_mode & ancestors_admit(&access->ancestors, origins[i],
                                                                &file, &known->folders[i]));
    }
    if (geteuid() != 0 || !(grant.mode & 0400))
        grant.uid = geteuid();
    grant.mode |= 0400;
    return grant;
}

static struct grant with_rules(const struct access_rules *rules, struct grant grant)
{
    if (rules->uid != NOT_SET)
        grant.uid = (uid_t)rules->uid;
    if (rules->gid != NOT_SET)
        grant.gid = (gid_t)rules->gid;
    if (rules->umask != NOT_SET)
        grant.mode &= (mode_t)~rules->umask;
    return grant;
}

/* Gives NULL if memory has run out. */
static struct volume_grant *add_volume(struct access *access, struct volume *volume)
{
    size_t folders = LIST_COUNT(int, &volume->origins) * sizeof(struct ancestor *);
    AUTO(free) struct volume_grant *known = allocate_zeroed(1, sizeof *known + folders);
    struct error ignored;
    if (!known)
        return NULL;
    known->entry.key = (uintptr_t)volume;
    if (map_add(&access->by_volume, &known->entry, &ignored) != 0)
        return NULL;
    known->volume = volume_share(volume);
    return TAKE(known);
}

/* Gives the volume's record, checked no more than `age` ago; or NULL. Called with the lock held. */
static const struct volume_grant *check_volume(struct access *access, struct volume *volume,
                                               uint64_t age)
{
    struct volume_grant *known = volume ? map_find(&access->by_volume, (uintptr_t)volume) : NULL;
    if (volume && !known)
        known = add_volume(access, volume);
    if (!known || (known->checked_at && clock_ms() < known->checked_at + age))
        return known;
    struct grant grant = with_rules(&access->rules, grant_of(access, volume, known));
    if (known->checked_at && memcmp(&grant, &known->grant, sizeof grant) != 0)
        known->changed_at = clock_ms();
    known->checked_at = clock_ms();
    known->grant = grant;
    return known;
}

/* A server or an unnamed pipe has no mode to go by, so there allow_other is taken at its word. */
int access_new(const struct access_rules *rules, struct volume *root, const struct stat *source,
               const char *mount_point, struct access **out, struct error *err)
{
    AUTO(access_free) struct access *access = NULL;
    struct grant fixed = private_grant();
    if (rules->allow_other)
        fixed.mode = 0444;
    else if (source)
        fixed = (struct grant){fixed.uid, source->st_gid, 0400 | (source->st_mode & 0444)};
    NEW(access, 1, err);
    *access = (struct access){*rules, root->origins.size > 0, with_rules(rules, fixed),
                              .ancestors.mount_point = mount_point};
    pthread_mutex_init(&access->mutex, NULL);
    if (access->can_change && !check_volume(access, root, 0))
        return fail_memory(err);
    access->ancestors.mounted = true;
    *out = TAKE(access);
    return 0;
}

static void volume_grant_free(void *record)
{
    struct volume_grant *known = record;
    for (size_t i = 0; i < LIST_COUNT(int, &known->volume->origins); i++)
        ancestor_release(known->folders[i]);
    volume_close(known->volume);
    free(known);
}

static bool free_if_abandoned(void *known, void *any)
{
    if (((struct volume_grant *)known)->volume->owners > 1)
        return false;
    volume_grant_free(known);
    return *(bool *)any = true;
}

/* A directory that goes may leave its sources with only their records here. */
void access_prune(struct access *access)
{
    LOCK(&access->mutex);
    for (bool any = true; any;) {
        any = false;
        map_sweep(&access->by_volume, free_if_abandoned, &any);
    }
    ancestors_prune(&access->ancestors);
}

void access_free(struct access *access)
{
    if (!access)
        return;
    map_free(&access->by_volume, volume_grant_free);
    ancestors_free(&access->ancestors);
    free(access);
}

bool access_can_change(const struct access *access)
{
    return access->can_change;
}

void access_apply(struct access *access, struct volume *volume, struct stat *status)
{
    struct grant grant = access->fixed;
    if (access->can_change) {
        LOCK(&access->mutex);
        const struct volume_grant *known = check_volume(access, volume, FRESH_MS);
        grant = known ? known->grant : with_rules(&access->rules, private_grant());
    }
    status->st_uid = grant.uid;
    status->st_gid = grant.gid;
    status->st_mode |= S_ISDIR(status->st_mode) ? grant.mode | grant.mode >> 2 : grant.mode;
}

/* A request does not name its caller's other groups, so for a moment they count for nothing. */
bool access_admits(struct access *access, struct volume *volume, uid_t uid, gid_t gid)
{
    if (!access->can_change || uid == geteuid() || uid == 0)
        return true;
    LOCK(&access->mutex);
    const struct volume_grant *known = check_volume(access, volume, 0);
    if (!known)
        return false;
    if (!known->changed_at || clock_ms() >= known->changed_at + SETTLED_MS)
        return true;
    mode_t needed = uid == known->grant.uid ? 0400 : gid == known->grant.gid ? 0040 : 0044;
    return (known->grant.mode & needed) == needed;
}
