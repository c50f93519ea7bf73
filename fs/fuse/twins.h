/* O_DIRECT for a file that others have open through passthrough. EROFS has no O_DIRECT, and the
 * kernel wants all opens of an inode to be passed through, or none. So the opener is told ESTALE,
 * upon which the kernel looks the name up once more; and that thread alone then finds a twin: a
 * second node for the same inode, which is never passed through. */
#pragma once

#include <fuse_lowlevel.h>

#include "codec/base/number.h"
#include "codec/base/scope.h"

#define TWIN_NODE ((uint64_t)1 << 62)

/* Zero it and initialise the mutex. Offers are taken up at once, so the oldest can be forgotten. */
struct twins {
    pthread_mutex_t mutex;
    struct twin_offer {
        pid_t thread;
        uint64_t inode; /* 0 if there is none. */
    } offers[256];
    size_t count;
};

static inline uint64_t inode_of_node(fuse_ino_t node)
{
    return node & ~TWIN_NODE;
}

/* Has the thread's next lookups of this inode find the twin, until the offer is withdrawn. */
void twins_offer(struct twins *twins, pid_t thread, fuse_ino_t node);
/* Returns whether there was an offer. */
bool twins_withdraw(struct twins *twins, pid_t thread, fuse_ino_t node);
/* Turns the answer to a lookup into the twin, if this thread was offered one. */
void twins_amend_entry(struct twins *twins, pid_t thread, struct fuse_entry_param *entry);
