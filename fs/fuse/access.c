#include "fs/fuse/access.h"

#include "fs/fuse/way.h"

#define FRESH_MS 100
#define SETTLED_MS (2000 * ACCESS_SECONDS) /* By then the kernel has asked again. */

struct grant {
    uid_t uid;
    gid_t gid;
    mode_t mode; /* Read bits only. */
};

struct gate {
    struct map_entry entry; /* The key is the volume's address. */
    struct volume *volume;
    struct grant grant;
    uint64_t checked_at, changed_at;
    struct way *ways[]; /* One for each origin. */
};

struct access {
    struct access_rules rules;
    bool can_change;
    struct grant fixed; /* Unless it can. */
    pthread_mutex_t mutex;
    struct ways ways;
    struct map gates;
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
static struct grant grant_of(struct access *access, const struct volume *volume, struct gate *gate)
{
    struct grant grant = {.mode = 0444};
    const int *origins = LIST_ITEMS(int, &volume->origins);
    for (size_t i = 0; i < LIST_COUNT(int, &volume->origins); i++) {
        struct stat file;
        if (fstat(origins[i], &file) != 0)
            return private_grant();
        if (!i)
            grant = (struct grant){file.st_uid, file.st_gid, 0444};
        grant.mode &=
            as_seen_by(&grant, &file,
                       file.st_mode & ways_admit(&access->ways, origins[i], &file, &gate->ways[i]));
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

/* Gives its gate, checked no more than `age` ago; or NULL. Called with the lock held. */
static const struct gate *gate_of(struct access *access, struct volume *volume, uint64_t age)
{
    struct gate *gate = volume ? map_find(&access->gates, (uintptr_t)volume) : NULL;
    struct error ignored;
    if (volume && !gate) {
        gate = allocate_zeroed(1, sizeof *gate +
                                      LIST_COUNT(int, &volume->origins) * sizeof(struct way *));
        if (gate)
            gate->entry.key = (uintptr_t)volume;
        if (gate && map_add(&access->gates, &gate->entry, &ignored) != 0)
            free(TAKE(gate));
        if (gate)
            gate->volume = volume_share(volume);
    }
    if (!gate || (gate->checked_at && clock_ms() < gate->checked_at + age))
        return gate;
    struct grant grant = with_rules(&access->rules, grant_of(access, volume, gate));
    if (gate->checked_at && memcmp(&grant, &gate->grant, sizeof grant) != 0)
        gate->changed_at = clock_ms();
    gate->checked_at = clock_ms();
    gate->grant = grant;
    return gate;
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
                              .ways.mount_point = mount_point};
    pthread_mutex_init(&access->mutex, NULL);
    if (access->can_change && !gate_of(access, root, 0))
        return fail_memory(err);
    access->ways.mounted = true;
    *out = TAKE(access);
    return 0;
}

static void gate_free(void *record)
{
    struct gate *gate = record;
    for (size_t i = 0; i < LIST_COUNT(int, &gate->volume->origins); i++)
        way_leave(gate->ways[i]);
    volume_close(gate->volume);
    free(gate);
}

static bool free_if_abandoned(void *gate, void *any)
{
    if (((struct gate *)gate)->volume->owners > 1)
        return false;
    gate_free(gate);
    return *(bool *)any = true;
}

/* A directory that goes may leave its sources with only their gates. */
void access_prune(struct access *access)
{
    LOCK(&access->mutex);
    for (bool any = true; any;) {
        any = false;
        map_sweep(&access->gates, free_if_abandoned, &any);
    }
    ways_prune(&access->ways);
}

void access_free(struct access *access)
{
    if (!access)
        return;
    map_free(&access->gates, gate_free);
    ways_free(&access->ways);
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
        const struct gate *gate = gate_of(access, volume, FRESH_MS);
        grant = gate ? gate->grant : with_rules(&access->rules, private_grant());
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
    const struct gate *gate = gate_of(access, volume, 0);
    if (!gate)
        return false;
    if (!gate->changed_at || clock_ms() >= gate->changed_at + SETTLED_MS)
        return true;
    mode_t needed = uid == gate->grant.uid ? 0400 : gid == gate->grant.gid ? 0040 : 0044;
    return (gate->grant.mode & needed) == needed;
}
