/* What both of the daemon's FUSE connections agree on with the kernel. */
#pragma once

#include <fuse_lowlevel.h>

#include "codec/base/number.h"

#define FOREVER 1e9 /* Seconds. */
/* With its header, a reply this large still fits the biggest pipe that any user may have. */
#define LARGEST_READ (512 * KIB)

/* For the `init` operation. `background` limits the reads that nobody waits for yet. */
static inline void tune_connection(struct fuse_conn_info *connection, unsigned background)
{
    connection->want |= connection->capable & FUSE_CAP_SPLICE_WRITE;
    connection->want &= ~(unsigned)(FUSE_CAP_SPLICE_READ | FUSE_CAP_AUTO_INVAL_DATA);
    connection->max_write = LARGEST_READ; /* The kernel has one limit for both directions. */
    connection->max_background = connection->congestion_threshold = background;
}
