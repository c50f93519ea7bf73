/* Listings that are being made or sent. Clients who ask for the same one share its walk, as long as
 * that starts after they asked, and equal ones share their memory. Safe between threads. */
#pragma once

#include "net/server/library.h"

enum { KNOWN_VERSIONS = 64 };

struct listings {
    struct library *library;
    size_t most_held; /* Files, for each listing. */

    pthread_mutex_t mutex;
    pthread_cond_t finished;
    struct listing_job *all;
    struct known_version {
        uint64_t subject, version, fresh_until, store_changes;
    } known[KNOWN_VERSIONS];
    _Atomic uint64_t walks, walked_us;
};

/* Once listing_await() has succeeded, the first fields are there to be read. */
struct listing_job {
    struct source *records;
    uint64_t version;
    struct bytes held; /* struct offer *, which stay open for as long as this does. */

    struct listings *listings;
    struct listing_job *next;
    uint64_t subject; /* A hash of the path and the user. */
    struct bytes path;
    struct user *user;
    struct holding holding;
    unsigned waiters;
    enum { LISTING_QUEUED, LISTING_WALKING, LISTING_DONE } state;
    struct error outcome;
    pthread_t thread;
    atomic_bool abandoned;
};

/* Borrows the library. There is nothing to free once every job has been left. */
void listings_init(struct listings *listings, struct library *library, size_t most_held);
/* Whether a walk has given this version only just now. */
bool listings_vouch_for(struct listings *listings, const struct user *user, struct span path,
                        uint64_t version);

/* `path` is empty for everything. The walk runs on its own thread, until nobody waits for it. */
int listing_join(struct listings *listings, const struct user *user, struct span path,
                 struct listing_job **out, struct error *err);
/* Gives the walk's outcome, or `*done` false if there is none after `duration` milliseconds. */
int listing_await(struct listing_job *job, uint64_t duration, bool *done, struct error *err);
/* Ends a listing_join(). The last to leave stops the walk and frees the job. */
void listing_leave(struct listing_job *job);
DEFINE_AUTO(listing_leave)
