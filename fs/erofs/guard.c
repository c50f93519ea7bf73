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
struct backing_file {
    struct map_entry entry;
    int fd;
    unsigned users;
    struct backing_file *next_idle;
    bool idle; /* It is in that list. */
};

struct guarded_file {
    struct guard *guard;
    struct guarded_file *next;
    int file; /* It holds the lease. */
    int device;
    struct stat identity;
    struct map backings; /* The mark and the lease are held while there are any. */
    struct backing_file *idle;
    bool revoked;
};

struct guard {
    int group; /* fanotify */
    pthread_t thread;
    bool started;
    atomic_bool closing;

    pthread_mutex_t mutex;
    struct guarded_file *files;
};

static int mark(const struct guard *guard, unsigned flags, uint64_t events, int fd)
{
    return fanotify_mark(guard->group, flags, events, AT_FDCWD, path_of_fd(fd).text);
}

/* Two sources can be one file, which has one mark. */
static bool is_guarded(const struct guard *guard, const struct stat *file,
                       const struct guarded_file *but)
{
    for (const struct guarded_file *guarded = guard->files; guarded; guarded = guarded->next)
        if (guarded != but && guarded->backings.count && !guarded->revoked &&
            guarded->identity.st_dev == file->st_dev && guarded->identity.st_ino == file->st_ino)
            return true;
    return false;
}

static void unblock_writers(const struct guarded_file *guarded)
{
    if (!is_guarded(guarded->guard, &guarded->identity, guarded))
        mark(guarded->guard, FAN_MARK_REMOVE, FAN_OPEN_PERM, guarded->file);
    file_lease(guarded->file, F_UNLCK);
}

/* In this order: a writer either finds the mark, or keeps us from the lease. */
static int block_writers(const struct guarded_file *guarded, struct error *err)
{
    if (mark(guarded->guard, FAN_MARK_ADD, FAN_OPEN_PERM, guarded->file) != 0)
        return fail_errno(err, "cannot guard the source with fanotify");
    if (file_lease(guarded->file, F_RDLCK) == 0)
        return 0;
    if (errno == EAGAIN)
        error_set(err, ETXTBSY, "the source is open for writing");
    else
        error_set_errno(err, "cannot take a lease on the source");
    unblock_writers(guarded);
    return -1;
}

static void backing_free(void *backing)
{
    close_at_exit(&((struct backing_file *)backing)->fd);
    free(backing);
}

DEFINE_AUTO(backing_free)

static int add_backing(struct guarded_file *guarded, uint64_t key, int fd, struct error *err)
{
    AUTO(backing_free) struct backing_file *backing = NULL;
    NEW(backing, 1, err);
    *backing =
        (struct backing_file){.entry.key = key, .fd = fcntl(fd, F_DUPFD_CLOEXEC, 0), .users = 1};
    if (backing->fd < 0)
        return fail_errno(err, "cannot keep a backing file open");
    TRY(map_add(&guarded->backings, &backing->entry, err));
    if (guarded->backings.count == 1 && block_writers(guarded, err) != 0) {
        map_remove(&guarded->backings, &backing->entry);
        return -1;
    }
    backing = NULL;
    return 0;
}

int guard_enter(struct guarded_file *guarded, uint64_t key, int backing, struct error *err)
{
    LOCK(&guarded->guard->mutex);
    struct backing_file *known = map_find(&guarded->backings, key);
    if (guarded->revoked)
        return fail_truncated(err);
    if (!known)
        return add_backing(guarded, key, backing, err);
    known->users++;
    return 0;
}

void guard_leave(struct guarded_file *guarded, uint64_t key)
{
    LOCK(&guarded->guard->mutex);
    struct backing_file *backing = map_find(&guarded->backings, key);
    if (--backing->users || backing->idle)
        return;
    backing->idle = true;
    backing->next_idle = guarded->idle;
    guarded->idle = backing;
}

/* Forgets the backing files that nobody uses any longer. */
static void forget_unused(struct guarded_file *guarded)
{
    for (struct backing_file **link = &guarded->idle, *backing; (backing = *link);) {
        if (!backing->users && file_lease(backing->fd, F_WRLCK) != 0) {
            link = &backing->next_idle;
            continue;
        }
        *link = backing->next_idle;
        backing->idle = false;
        if (backing->users)
            continue;
        file_lease(backing->fd, F_UNLCK);
        map_remove(&guarded->backings, &backing->entry);
        backing_free(backing);
        if (!guarded->backings.count)
            unblock_writers(guarded);
    }
}

/* The lease is being broken if someone is waiting in truncate(2). */
static void review(struct guard *guard)
{
    LOCK(&guard->mutex);
    for (struct guarded_file *guarded = guard->files; guarded; guarded = guarded->next) {
        forget_unused(guarded);
        if (!guarded->backings.count || guarded->revoked ||
            fcntl(guarded->file, F_GETLEASE) == F_RDLCK)
            continue;
        guarded->revoked = true;
        mark(guard, FAN_MARK_REMOVE | FAN_MARK_MOUNT | FAN_MARK_IGNORED_MASK, FAN_ACCESS_PERM,
             guarded->device);
        unblock_writers(guarded);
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

static bool is_allowed(struct guard *guard, const struct fanotify_event_metadata *event)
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

static void *answer_events(void *argument)
{
    struct guard *guard = argument;
    while (!guard->closing) {
        struct fanotify_event_metadata event;
        poll(&(struct pollfd){.fd = guard->group, .events = POLLIN}, 1, REVIEW_INTERVAL_MS);
        review(guard);
        if (read(guard->group, &event, sizeof event) <= 0 || event.fd < 0)
            continue;
        if (!respond(guard, event.fd, is_allowed(guard, &event) ? FAN_ALLOW : DENY_AS_BUSY))
            respond(guard, event.fd, FAN_DENY);
        close(event.fd);
    }
    return NULL;
}

/* The device is the file in a mount of its own. Reads through that would ask us first, but for a
 * second mark, which has them ignored until we take it away. */
static int open_device(struct guarded_file *guarded, struct error *err)
{
    const struct guard *guard = guarded->guard;
    unsigned ignore = FAN_MARK_IGNORED_MASK | FAN_MARK_IGNORED_SURV_MODIFY;
    guarded->device =
        open_tree(guarded->file, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (guarded->device < 0 ||
        mark(guard, FAN_MARK_ADD | FAN_MARK_MOUNT | ignore, FAN_ACCESS_PERM, guarded->device) !=
            0 ||
        mark(guard, FAN_MARK_ADD | FAN_MARK_MOUNT, FAN_ACCESS_PERM, guarded->device) != 0)
        return fail_errno(err, "cannot guard the source with fanotify");
    return 0;
}

static void guarded_free(struct guarded_file *guarded)
{
    map_free(&guarded->backings, backing_free);
    close_at_exit(&guarded->device);
    close_at_exit(&guarded->file);
    free(guarded);
}

DEFINE_AUTO(guarded_free)

/* The file is opened without the lock, since that may have to be answered by our own thread. */
int guard_add(struct guard *guard, int file, struct guarded_file **out, struct error *err)
{
    AUTO(guarded_free) struct guarded_file *guarded = NULL;
    NEW(guarded, 1, err);
    *guarded = (struct guarded_file){
        guard, .file = open(path_of_fd(file).text, O_RDONLY | O_CLOEXEC), .device = -1};
    if (guarded->file < 0 || fstat(guarded->file, &guarded->identity) != 0)
        return fail_errno(err, "cannot guard the source with fanotify");
    TRY(open_device(guarded, err));
    LOCK(&guard->mutex);
    /* A writer may be gone by the time that a file is opened. Any other obstacle stays. */
    if (block_writers(guarded, err) != 0 && err->code != ETXTBSY)
        return -1;
    unblock_writers(guarded);
    guarded->next = guard->files;
    *out = guard->files = TAKE(guarded);
    return 0;
}

static void take_off_list(struct guarded_file *guarded)
{
    LOCK(&guarded->guard->mutex);
    struct guarded_file **link = &guarded->guard->files;
    while (*link != guarded)
        link = &(*link)->next;
    unblock_writers(guarded);
    *link = guarded->next;
}

void guard_remove(struct guarded_file *guarded)
{
    take_off_list(guarded);
    guarded_free(guarded);
}

int guard_device(const struct guarded_file *guarded)
{
    return guarded->device;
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
    TRY(thread_start(&guard->thread, answer_events, guard, err));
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
    for (struct guarded_file *guarded = guard->files, *next; guarded; guarded = next) {
        next = guarded->next;
        guarded_free(guarded);
    }
    free(guard);
}
