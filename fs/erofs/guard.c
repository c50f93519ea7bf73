#include "fs/erofs/guard.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/fanotify.h>
#include <sys/mount.h>

#include "codec/base/hash.h"
#include "codec/base/io.h"
#include "codec/base/wait.h"
#include "codec/source/writers.h"

#define DENY_AS_BUSY (FAN_DENY | (unsigned)ETXTBSY << 24) /* Linux 6.14. */
#define REVIEW_INTERVAL_MS 100
#define CLOSING_MS 200 /* We learn of a close(2) only after it has returned. */

/* A backing file that may be in use. The kernel says when the last reader closes it, but a mapping
 * outlives that; only a lease on it tells. */
struct backing {
    struct map_entry entry;
    int fd;
    unsigned users;
    struct backing *next_idle;
    bool idle; /* It is in that list. */
};

struct guard {
    int group; /* fanotify */
    int file;  /* It holds the lease. */
    int device;
    pthread_t thread;
    bool started;
    atomic_bool closing;

    pthread_mutex_t mutex;
    struct map backings; /* The mark and the lease are held while there are any. */
    struct backing *idle;
    bool revoked;
};

static int mark(const struct guard *guard, unsigned flags, uint64_t events, int fd)
{
    return fanotify_mark(guard->group, flags, events, AT_FDCWD, path_of_fd(fd).text);
}

static void stand_down(const struct guard *guard)
{
    mark(guard, FAN_MARK_REMOVE, FAN_OPEN_PERM, guard->file);
    file_lease(guard->file, F_UNLCK);
}

/* In this order: a writer either finds the mark, or keeps us from the lease. */
static int stand_up(const struct guard *guard, struct error *err)
{
    if (mark(guard, FAN_MARK_ADD, FAN_OPEN_PERM, guard->file) != 0)
        return fail_errno(err, "cannot guard the source with fanotify");
    if (file_lease(guard->file, F_RDLCK) == 0)
        return 0;
    if (errno == EAGAIN)
        error_set(err, ETXTBSY, "the source is open for writing");
    else
        error_set_errno(err, "cannot take a lease on the source");
    stand_down(guard);
    return -1;
}

static void backing_free(void *backing)
{
    close_at_exit(&((struct backing *)backing)->fd);
    free(backing);
}

DEFINE_AUTO(backing_free)

static int add_backing(struct guard *guard, uint64_t key, int fd, struct error *err)
{
    AUTO(backing_free) struct backing *backing = NULL;
    NEW(backing, 1, err);
    *backing = (struct backing){.entry.key = key, .fd = fcntl(fd, F_DUPFD_CLOEXEC, 0), .users = 1};
    if (backing->fd < 0)
        return fail_errno(err, "cannot keep a backing file open");
    TRY(map_add(&guard->backings, &backing->entry, err));
    if (guard->backings.count == 1 && stand_up(guard, err) != 0) {
        map_remove(&guard->backings, &backing->entry);
        return -1;
    }
    backing = NULL;
    return 0;
}

int guard_enter(struct guard *guard, uint64_t key, int backing, struct error *err)
{
    LOCK(&guard->mutex);
    struct backing *known = map_find(&guard->backings, key);
    if (guard->revoked)
        return fail(err, EIO, "the file was truncated while in use");
    if (!known)
        return add_backing(guard, key, backing, err);
    known->users++;
    return 0;
}

void guard_leave(struct guard *guard, uint64_t key)
{
    LOCK(&guard->mutex);
    struct backing *backing = map_find(&guard->backings, key);
    if (--backing->users || backing->idle)
        return;
    backing->idle = true;
    backing->next_idle = guard->idle;
    guard->idle = backing;
}

/* Forgets the backing files that nobody uses any longer. */
static void forget_unused(struct guard *guard)
{
    for (struct backing **link = &guard->idle, *backing; (backing = *link);) {
        if (!backing->users && file_lease(backing->fd, F_WRLCK) != 0) {
            link = &backing->next_idle;
            continue;
        }
        *link = backing->next_idle;
        backing->idle = false;
        if (backing->users)
            continue;
        file_lease(backing->fd, F_UNLCK);
        map_remove(&guard->backings, &backing->entry);
        backing_free(backing);
        if (!guard->backings.count)
            stand_down(guard);
    }
}

/* The lease is being broken if someone is waiting in truncate(2). */
static void review(struct guard *guard)
{
    LOCK(&guard->mutex);
    forget_unused(guard);
    if (!guard->backings.count || guard->revoked || fcntl(guard->file, F_GETLEASE) == F_RDLCK)
        return;
    guard->revoked = true;
    mark(guard, FAN_MARK_REMOVE | FAN_MARK_MOUNT | FAN_MARK_IGNORED_MASK, FAN_ACCESS_PERM,
         guard->device);
    stand_down(guard);
}

/* An event does not say how the file is being opened, but a writer has its access by then. */
static bool may_open(struct guard *guard, int file)
{
    review(guard);
    LOCK(&guard->mutex);
    return !guard->backings.count || guard->revoked || !file_has_writer(file);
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
static int open_device(struct guard *guard, struct error *err)
{
    unsigned ignore = FAN_MARK_IGNORED_MASK | FAN_MARK_IGNORED_SURV_MODIFY;
    guard->device = open_tree(guard->file, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (guard->device < 0 ||
        mark(guard, FAN_MARK_ADD | FAN_MARK_MOUNT | ignore, FAN_ACCESS_PERM, guard->device) != 0 ||
        mark(guard, FAN_MARK_ADD | FAN_MARK_MOUNT, FAN_ACCESS_PERM, guard->device) != 0)
        return fail_errno(err, "cannot guard the source with fanotify");
    return 0;
}

DEFINE_AUTO(guard_free)

int guard_new(int file, struct guard **out, struct error *err)
{
    AUTO(guard_free) struct guard *guard = NULL;
    NEW(guard, 1, err);
    pthread_mutex_init(&guard->mutex, NULL);
    guard->device = -1;
    guard->file = open(path_of_fd(file).text, O_RDONLY | O_CLOEXEC);
    guard->group =
        fanotify_init(FAN_CLASS_PRE_CONTENT | FAN_CLOEXEC | FAN_NONBLOCK, O_RDONLY | O_CLOEXEC);
    if (guard->file < 0 || guard->group < 0)
        return fail_errno(err, "cannot guard the source with fanotify");
    TRY(open_device(guard, err));
    /* A writer may be gone by the time that a file is opened. Any other obstacle stays. */
    if (stand_up(guard, err) != 0 && err->code != ETXTBSY)
        return -1;
    stand_down(guard);
    TRY(thread_start(&guard->thread, keep_guard, guard, err));
    guard->started = true;
    *out = TAKE(guard);
    return 0;
}

int guard_device(const struct guard *guard)
{
    return guard->device;
}

void guard_free(struct guard *guard)
{
    if (!guard)
        return;
    guard->closing = true;
    if (guard->started)
        pthread_join(guard->thread, NULL);
    map_free(&guard->backings, backing_free);
    close_at_exit(&guard->group);
    close_at_exit(&guard->device);
    close_at_exit(&guard->file);
    free(guard);
}
