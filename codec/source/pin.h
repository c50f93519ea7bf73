/* Tells whether a local file still holds the bytes that it had when it was opened. Its times alone
 * cannot: `cp -p` puts the modification time back, `touch` moves it, and the change time moves for
 * `chmod` and `ln` as well. So a change of either must have a harmless explanation. */
#pragma once

#include <sys/stat.h>

#include "codec/base/wait.h"
#include "codec/source/watch.h"

struct pin {
    pthread_mutex_t mutex;
    struct timespec modified, changed;
    uint64_t device, inode, size, links;
    unsigned holders;    /* Of a lease. */
    struct watch *watch; /* Or NULL. */
    struct event_counts seen;
    bool local; /* Nothing can change the file without an event. */

    /* What the events have told since the times were last accepted. */
    bool written, attributes_set, writer_left, events_lost;
};

/* Pins the state that `status` gets. Any pin accepts that a link is made or removed, and a
 * `watched` one new times, modes, owners and names too, unless the user has no inotify watch left.
 * Free it after a failure too. */
int pin_init(struct pin *pin, int fd, bool watched, struct stat *status, struct error *err);
void pin_free(struct pin *pin);

/* Call it after reading: what was read is old if it succeeds. Fails with EIO if the file has
 * shrunk, and otherwise with ESTALE, for good. */
int pin_check(struct pin *pin, int fd, struct error *err);

/* Makes writers wait, with a lease. Returns false if there is a writer, or no lease to be had. */
bool pin_hold(struct pin *pin, int fd);
void pin_release(struct pin *pin, int fd);
