#include "fs/erofs/guard.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/fanotify.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "codec/base/hash.h"
#include "codec/base/io.h"
#include "codec/base/wait.h"
#include "codec/source/writers.h"

#define DENY_AS_BUSY (FAN_DENY | (unsigned)ETXTBSY << 24) /* Linux 6.14. */
#define REVIEW_INTERVAL_MS 100
#define CLOSING_MS 200 /* We learn of a close(2) only after it has returned. */

/* A backing file that may be in use. The kernel says when the last reader closes it, but a mapping
 * outlives that; only a lease on it tells. */
struct loaned {
    struct map_entry entry;
    int fd;
    unsigned users;
    struct loaned *next_idle;
    bool idle; /* It is in that list. */
};

struct ward {
    struct guard *guard;
    struct ward *next;
    int file; /* It holds the lease. */
    int device;
    struct stat identity;
    struct map backings; /* The mark and the lease are held while there are any. */
    struct loaned *idle;
    bool revoked;
};

struct guard {
    int group; /* fanotify */
    pthread_t thread;
    bool started;
    atomic_bool closing;

    pthread_mutex_t mutex;
    struct ward *wards;
};

static int mark(const struct guard *guard, unsigned flags, uint64_t events, int fd)
{
    return fanotify_mark(guard->group, flags, events, AT_FDCWD, path_of_fd(fd).text);
}

/* Two sources can be one file, which has one mark. */
static bool is_guarded(const struct guard *guard, const struct stat *file, const struct ward *but)
{
    for (const struct ward *ward = guard->wards; ward; ward = ward->next)
        if (ward != but && ward->backings.count && !ward->revoked &&
            ward->identity.st_dev == file->st_dev && ward->identity.st_ino == file->st_ino)
            return true;
    return false;
}

static void stand_down(const struct ward *ward)
{
    if (!is_guarded(ward->guard, &ward->identity, ward))
        mark(ward->guard, FAN_MARK_REMOVE, FAN_OPEN_PERM, ward->file);
    file_lease(ward->file, F_UNLCK);
}

/* In this order: a writer either finds the mark, or keeps us from the lease. */
static int stand_up(const struct ward *ward, struct error *err)
{
    if (mark(ward->guard, FAN_MARK_ADD, FAN_OPEN_PERM, ward->file) != 0)
        return fail_errno(err, "cannot guard the source with fanotify");
    if (file_lease(ward->file, F_RDLCK) == 0)
        return 0;
    if (errno == EAGAIN)
        error_set(err, ETXTBSY, "the source is open for writing");
    else
        error_set_errno(err, "cannot take a lease on the source");
    stand_down(ward);
    return -1;
}

static void backing_free(void *backing)
{
    close_at_exit(&((struct loaned *)backing)->fd);
    free(backing);
}

DEFINE_AUTO(backing_free)

static int add_backing(struct ward *ward, uint64_t key, int fd, struct error *err)
{
    AUTO(backing_free) struct loaned *backing = NULL;
    NEW(backing, 1, err);
    *backing = (struct loaned){.entry.key = key, .fd = fcntl(fd, F_DUPFD_CLOEXEC, 0), .users = 1};
    if (backing->fd < 0)
        return fail_errno(err, "cannot keep a backing file open");
    TRY(map_add(&ward->backings, &backing->entry, err));
    if (ward->backings.count == 1 && stand_up(ward, err) != 0) {
        map_remove(&ward->backings, &backing->entry);
        return -1;
    }
    backing = NULL;
    return 0;
}

int ward_enter(struct ward *ward, uint64_t key, int backing, struct error *err)
{
    LOCK(&ward->guard->mutex);
    struct loaned *known = map_find(&ward->backings, key);
    if (ward->revoked)
        return fail(err, EIO, "the file was truncated while in use");
    if (!known)
        return add_backing(ward, key, backing, err);
    known->users++;
    return 0;
}

void ward_leave(struct ward *ward, uint64_t key)
{
    LOCK(&ward->guard->mutex);
    struct loaned *backing = map_find(&ward->backings, key);
    if (--backing->users || backing->idle)
        return;
    backing->idle = true;
    backing->next_idle = ward->idle;
    ward->idle = backing;
}

/* Forgets the backing files that nobody uses any longer. */
static void forget_unused(struct ward *ward)
{
    for (struct loaned **link = &ward->idle, *backing; (backing = *link);) {
        if (!backing->users && file_lease(backing->fd, F_WRLCK) != 0) {
            link = &backing->next_idle;
            continue;
        }
        *link = backing->next_idle;
        backing->idle = false;
        if (backing->users)
            continue;
        file_lease(backing->fd, F_UNLCK);
        map_remove(&ward->backings, &backing->entry);
        backing_free(backing);
        if (!ward->backings.count)
            stand_down(ward);
    }
}

/* The lease is being broken if someone is waiting in truncate(2). */
static void review(struct guard *guard)
{
    LOCK(&guard->mutex);
    for (struct ward *ward = guard->wards; ward; ward = ward->next) {
        forget_unused(ward);
        if (!ward->backings.count || ward->revoked || fcntl(ward->file, F_GETLEASE) == F_RDLCK)
            continue;
        ward->revoked = true;
        mark(guard, FAN_MARK_REMOVE | FAN_MARK_MOUNT | FAN_MARK_IGNORED_MASK, FAN_ACCESS_PERM,
             ward->device);
        stand_down(ward);
    }
}

/* An event does not say how the file is being opened, but a writer has its access by then. */
static bool may_open(struct guard *guard, int file)
{
    struct stat status;
    review(guard);
    bool known = fstat(file, &status) == 0;
    LOCK(&guard->mutex);
    return (known && !is_guarded(guard, &status, NULL)) || !file_has_writer(file);
}

static bool decide(struct guard *guard, const struct fanotify_event_metadata *event)
{
    struct error err;
    if (event->mask & FAN_ACCESS_PERM)
        return false;
    for (uint64_t until = clock_ms() + CLOSING_MS;
         event->pid != getpid() && !may_open(guard, event->fd);)
        if (clock_ms() >= until || wait_ms(1, &err) != 0)
            return false;
    return true;
}

static bool respond(const struct guard *guard, int fd, unsigned response)
{
    struct fanotify_response answer = {fd, response};
    return write(guard->group, &answer, sizeof answer) > 0;
}

static void *keep_guard(void *argument)
{
    struct guard *guard = argument;
    while (!guard->closing) {
        struct fanotify_event_metadata event;
        poll(&(struct pollfd){.fd = guard->group, .events = POLLIN}, 1, REVIEW_INTERVAL_MS);
        review(guard);
        if (read(guard->group, &event, sizeof event) <= 0 || event.fd < 0)
            continue;
        if (!respond(guard, event.fd, decide(guard, &event) ? FAN_ALLOW : DENY_AS_BUSY))
            respond(guard, event.fd, FAN_DENY);
        close(event.fd);
    }
    return NULL;
}

/* The device is the file in a mount of its own. Reads through that would ask us first, but for a
 * second mark, which has them ignored until we take it away. */
static int open_device(struct ward *ward, struct error *err)
{
    const struct guard *guard = ward->guard;
    unsigned ignore = FAN_MARK_IGNORED_MASK | FAN_MARK_IGNORED_SURV_MODIFY;
    ward->device = open_tree(ward->file, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (ward->device < 0 ||
        mark(guard, FAN_MARK_ADD | FAN_MARK_MOUNT | ignore, FAN_ACCESS_PERM, ward->device) != 0 ||
        mark(guard, FAN_MARK_ADD | FAN_MARK_MOUNT, FAN_ACCESS_PERM, ward->device) != 0)
        return fail_errno(err, "cannot guard the source with fanotify");
    return 0;
}

static void ward_free(struct ward *ward)
{
    map_free(&ward->backings, backing_free);
    close_at_exit(&ward->device);
    close_at_exit(&ward->file);
    free(ward);
}

DEFINE_AUTO(ward_free)

/* The file is opened without the lock, since that may have to be answered by our own thread. */
int guard_add(struct guard *guard, int file, struct ward **out, struct error *err)
{
    AUTO(ward_free) struct ward *ward = NULL;
    NEW(ward, 1, err);
    *ward = (struct ward){guard, .file = open(path_of_fd(file).text, O_RDONLY | O_CLOEXEC),
                          .device = -1};
    if (ward->file < 0 || fstat(ward->file, &ward->identity) != 0)
        return fail_errno(err, "cannot guard the source with fanotify");
    TRY(open_device(ward, err));
    LOCK(&guard->mutex);
    /* A writer may be gone by the time that a file is opened. Any other obstacle stays. */
    if (stand_up(ward, err) != 0 && err->code != ETXTBSY)
        return -1;
    stand_down(ward);
    ward->next = guard->wards;
    *out = guard->wards = TAKE(ward);
    return 0;
}

static void dismiss(struct ward *ward)
{
    LOCK(&ward->guard->mutex);
    struct ward **link = &ward->guard->wards;
    while (*link != ward)
        link = &(*link)->next;
    stand_down(ward);
    *link = ward->next;
}

void guard_remove(struct ward *ward)
{
    dismiss(ward);
    ward_free(ward);
}

int ward_device(const struct ward *ward)
{
    return ward->device;
}

DEFINE_AUTO(guard_free)

int guard_new(struct guard **out, struct error *err)
{
    AUTO(guard_free) struct guard *guard = NULL;
    NEW(guard, 1, err);
    pthread_mutex_init(&guard->mutex, NULL);
    guard->group =
        fanotify_init(FAN_CLASS_PRE_CONTENT | FAN_CLOEXEC | FAN_NONBLOCK, O_RDONLY | O_CLOEXEC);
    if (guard->group < 0)
        return fail_errno(err, "cannot guard the source with fanotify");
    TRY(thread_start(&guard->thread, keep_guard, guard, err));
    guard->started = true;
    *out = TAKE(guard);
    return 0;
}

void guard_free(struct guard *guard)
{
    if (!guard)
        return;
    guard->closing = true;
    if (guard->started)
        pthread_join(guard->thread, NULL);
    close_at_exit(&guard->group);
    for (struct ward *ward = guard->wards, *next; ward; ward = next) {
        next = ward->next;
        ward_free(ward);
    }
    free(guard);
}
