/* Memory that a slow source fills from front to back, and whose front is used meanwhile. */
#pragma once

#include "codec/base/bytes.h"

struct landing {
    uint8_t *const *parts;
    size_t part_size; /* Of each but the last. */
    size_t size;
    size_t filled; /* These are right, and may be gone at any time: never touch them again. */
    void (*on_filled)(struct landing *); /* Optional. */
};

struct room {
    uint8_t *data;
    size_t size;
};

/* Where the byte at `position` belongs, and how many belong right after it. */
static inline struct room landing_room(const struct landing *landing, size_t position)
{
    size_t skipped = position % landing->part_size;
    return (struct room){landing->parts[position / landing->part_size] + skipped,
                         min_u64(landing->part_size - skipped, landing->size - position)};
}

/* Declares the first `filled` bytes to be right. */
static inline void landing_advance(struct landing *landing, size_t filled)
{
    landing->filled = filled;
    if (landing->on_filled)
        landing->on_filled(landing);
}
