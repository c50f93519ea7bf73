/* Brings blocks in from a slow source. Each goes to its readers as it arrives, and then to the
 * disk. The transfers set the pace of the prefetch. */
#pragma once

#include "codec/cache/behind.h"
#include "codec/cache/pace.h"

struct intake {
    struct source *origin;
    struct block_source *owner;
    struct writes writes;

    pthread_mutex_t mutex;
    pthread_cond_t ended;
    unsigned transfers;
    uint64_t timeouts;
    struct error timeout; /* The latest. */
    struct pace pace;
};

/* Takes over `origin`. */
void intake_init(struct intake *intake, struct source *origin, struct block_source *owner);
/* After the prefetch has stopped. Waits for the writes. */
void intake_close(struct intake *intake);
/* Fetches the run's next `count` blocks, the first of which lies at `offset` in the entry. The
 * claim on each that it advances past ends once that is written. */
int intake_fetch(struct intake *intake, struct cache_entry *entry, uint64_t offset, struct run *run,
                 size_t count, struct error *err);
/* Adds "prefetch", and the origin's keys, to status.json. */
int intake_describe(struct intake *intake, json_t *status, struct error *err);
