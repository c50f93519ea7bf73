#include "codec/source/pin.h"

#include <fcntl.h>

#include "codec/base/io.h"
#include "codec/source/writers.h"

/* An event comes a moment after the change that it explains, and `touch` closes the file later. */
#define EXPLANATION_MS 1000

static void remember(struct pin *pin, const struct stat *status)
{
    pin->modified = status->st_mtim;
    pin->changed = status->st_ctim;
    pin->links = status->st_nlink;
}

static void begin_watching(struct pin *pin, int fd)
{
    /* A store to a mapped page moves the times only if the page was clean. */
    if (file_has_writer(fd))
        fdatasync(fd);
    pin->watch = watch_begin(fd);
    if (!pin->watch)
        return;
    pin->seen = watch_read(pin->watch);
    pin->local = file_is_local(fd);
}

/* The watch comes first, since no event explains what happened before it. */
int pin_init(struct pin *pin, int fd, bool watched, struct stat *status, struct error *err)
{
    *pin = (struct pin){0};
    pthread_mutex_init(&pin->mutex, NULL);
    if (watched)
        begin_watching(pin, fd);
    if (fstat(fd, status) != 0)
        return fail_errno(err, "cannot examine the source");
    pin->device = status->st_dev;
    pin->inode = status->st_ino;
    pin->size = (uint64_t)status->st_size;
    remember(pin, status);
    return 0;
}

void pin_free(struct pin *pin)
{
    if (pin->watch)
        watch_end(pin->watch);
}

static void read_events(struct pin *pin)
{
    struct event_counts now = pin->watch ? watch_read(pin->watch) : pin->seen;
    pin->written |= now.writes != pin->seen.writes;
    pin->attributes_set |= now.attributes != pin->seen.attributes;
    pin->writer_left |= now.writers != pin->seen.writers;
    pin->events_lost |= now.gaps != pin->seen.gaps;
    pin->seen = now;
}

static bool same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* Reads the events last, so that they cover all that `now` shows. */
static bool is_harmless(struct pin *pin, int fd, const struct stat *now)
{
    bool same_date = same_time(now->st_mtim, pin->modified);
    if (same_date && same_time(now->st_ctim, pin->changed)) {
        pin->writer_left = pin->events_lost = false;
        return true;
    }
    bool being_written = !same_date && !pin->holders && file_has_writer(fd);
    read_events(pin);
    pin->written |= (pin->attributes_set && pin->writer_left) || pin->events_lost;
    if (pin->written || being_written ||
        !(pin->attributes_set || (same_date && (pin->local || now->st_nlink != pin->links))))
        return false;
    pin->attributes_set = pin->writer_left = false;
    remember(pin, now);
    return true;
}

int pin_check(struct pin *pin, int fd, struct error *err)
{
    LOCK(&pin->mutex);
    for (uint64_t deadline = clock_ms() + (pin->watch ? EXPLANATION_MS : 0);;) {
        struct stat now;
        read_events(pin);
        if (fstat(fd, &now) != 0)
            return fail_errno(err, "cannot examine the source");
        if (now.st_dev != pin->device || now.st_ino != pin->inode)
            return fail(err, ESTALE, "the file was replaced while in use");
        if ((uint64_t)now.st_size < pin->size)
            return fail_truncated(err);
        if (!pin->written && is_harmless(pin, fd, &now))
            return 0;
        pin->written |= clock_ms() >= deadline;
        if (pin->written)
            return fail(err, ESTALE, "the file was modified while in use");
        TRY(wait_ms(1, err));
    }
}

/* Nobody joins a lease that a writer is waiting for. */
bool pin_hold(struct pin *pin, int fd)
{
    LOCK(&pin->mutex);
    bool granted = pin->holders ? fcntl(fd, F_GETLEASE) == F_RDLCK : file_lease(fd, F_RDLCK) == 0;
    pin->holders += granted;
    return granted;
}

void pin_release(struct pin *pin, int fd)
{
    LOCK(&pin->mutex);
    if (--pin->holders == 0)
        file_lease(fd, F_UNLCK);
}
