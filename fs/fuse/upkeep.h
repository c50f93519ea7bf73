/* The thread that brings the tree up to date, tells the kernel, and frees what has left. A mount
 * that never changes does without it. */
#pragma once

#include <sys/ioctl.h>

#include "codec/base/chore.h"
#include "codec/volume/volume.h"

/* On the root of a mount: refreshes it. The code is 0 if that worked. */
#define REFRESH_IOCTL _IOR('H', 1, struct error)

struct renewal {
    /* Lends the volume that the source is now, or was a moment ago, until the next call. */
    int (*look)(void *context, bool may_lag, struct volume **out, struct error *);
    void *context;
    bool follow; /* Look all the time, and not only when asked. */
};

struct upkeep {
    struct renewal renewal;
    bool follows, has_window;
    struct chore chore;
    uint64_t look_at;

    pthread_mutex_t mutex;
    pthread_cond_t answered;
    uint64_t asked, done; /* Refreshes. */
    struct error outcome; /* Of the last. */
    atomic_bool is_notifying;
};

struct filesystem;

/* Sets up `fs->upkeep`, and starts nothing. */
void upkeep_init(struct filesystem *fs, struct renewal renewal, const struct volume *root);
/* Once the mount answers. */
int upkeep_start(struct upkeep *upkeep, struct error *err);
/* After the session's loop has ended, and before it is unmounted. */
void upkeep_stop(struct filesystem *fs);
DEFINE_AUTO(upkeep_stop)

/* Returns when the kernel shows what the source was at the call, or later. */
int upkeep_refresh(struct upkeep *upkeep, struct error *err);
