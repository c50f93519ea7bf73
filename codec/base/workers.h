/* Threads that start when there is work and leave when there is none, so that what is idle costs
 * nothing. They are never joined: a set of workers is static, and its users wait for their work. */
#pragma once

#include "codec/base/wait.h"

struct workers {
    pthread_mutex_t mutex; /* Also for whatever says that there is work. */
    pthread_cond_t wanted;
    /* Does one piece of work, or returns false. It may give up the lock meanwhile. */
    bool (*work)(struct workers *);
    atomic_uint most;
    unsigned running, idle;
};

#define WORKERS(work, most)                                                                        \
    {                                                                                              \
        PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, work, most, 0, 0                      \
    }

/* With the lock held: gets one more of them to look for work. Returns false if there are none and
 * none can be started. */
bool workers_wake(struct workers *workers);
