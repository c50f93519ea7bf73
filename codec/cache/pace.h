/* Fits the prefetch to a link, from the transfers that went over it. A request is made long enough
 * that its round trip is a small part of it. There are twice as many at once as it would take, at
 * the best speed that one has had, to carry what the link delivers: so their number doubles until
 * more bring nothing. The caller provides the locking. Times are in seconds. */
#pragma once

#include "codec/source/prefetch.h"

#define CACHE_WINDOW (64 * MIB) /* The most that is fetched ahead, for all readers together. */

/* For what is cached, and so for a link of which nothing is known yet. */
#define DISK_STRIDE ((struct stride){32 * MIB, MIB, 8})

/* Zero it. */
struct pace {
    double delivered; /* Bytes, ever. */
    double speed;     /* Of all transfers together. */
    double best;      /* Of one. */
    double delay;     /* The shortest wait for an answer to begin. */
    double noted_at;
};

struct transfer {
    double size;
    double began, answered, ended;
    double delivered_before; /* The pace's count when it began. */
};

/* The transfer's bytes have been added to `delivered` as they arrived. */
void pace_note(struct pace *pace, const struct transfer *transfer);
/* The window, the size of a request and the number of connections that suit the link now. */
struct stride pace_stride(const struct pace *pace, unsigned most_connections);
