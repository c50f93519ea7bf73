/* Work that a thread of its own repeats, at intervals and whenever it is woken. */
#pragma once

#include "codec/base/wait.h"

#define CHORE_DONE UINT64_MAX

struct chore {
    /* Returns the milliseconds until it is due again, or CHORE_DONE. Its waits end when the chore
     * is stopped. */
    uint64_t (*run)(void *context);
    void *context;

    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t woken;
    bool started, due;
    atomic_bool stopping;
};

/* Borrows `context`. The chore must not move afterwards. */
void chore_init(struct chore *chore, uint64_t (*run)(void *context), void *context);
/* The first run comes at once. Does nothing if it has been started. */
int chore_start(struct chore *chore, struct error *err);
/* Any thread may call this, also before the start and after the stop. */
void chore_wake(struct chore *chore);
/* Waits for the run that is under way. Takes one that never started, too. */
void chore_stop(struct chore *chore);
