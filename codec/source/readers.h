/* Tells sequential readers from random ones by their offsets alone, and shares a window out among
 * them. It follows many at once, since page faults and async reads arrive mixed and out of order.
 * The caller provides the locking. */
#pragma once

#include "codec/base/number.h"

#define SMALLEST_TRACKED (16 * KIB) /* Descriptors and single pages say nothing of a sequence. */

enum {
    MAX_READERS = 128,
    ACTIVE_READS = 256, /* A reader is idle after others made this many reads. */
};

struct reader {
    void *source;    /* NULL if the slot is free. */
    uint64_t next;   /* The end of the furthest read. */
    uint64_t start;  /* The start of the earliest. */
    uint64_t run;    /* Bytes read in sequence. */
    uint64_t window; /* How far it is worth reading ahead of it. */
    uint64_t ahead;  /* How far that has got. The caller moves it on. */
    uint64_t used;
};

struct readers {
    uint64_t window; /* For all of them together. */
    uint64_t clock;
    struct reader all[MAX_READERS];
};

/* Returns the reader if the read continues a sequence, or else NULL. */
struct reader *readers_note(struct readers *readers, void *source, size_t size, uint64_t offset);
void readers_forget(struct readers *readers, const void *source);
