/* Tells sequential readers from random ones by their offsets alone, and plans what to fetch ahead
 * of them. It follows several at once, since page faults and async reads arrive mixed and out of
 * order. The caller provides the locking. */
#pragma once

#include "codec/base/number.h"

enum { MAX_READERS = 32 };

struct reader {
    uint64_t next;        /* The end of the furthest read. */
    uint64_t run;         /* Bytes read in sequence. */
    uint64_t ahead, goal; /* What is still to be fetched for it. */
    uint64_t used;
};

struct readers {
    struct reader all[MAX_READERS];
    uint64_t clock;
    uint64_t window; /* The most to fetch ahead, for all readers together. */
    uint64_t limit;  /* The end of the source. */
};

/* Returns whether the read continues a sequence. */
bool readers_note(struct readers *readers, size_t size, uint64_t offset);
/* The reader that is closest to running dry, or NULL. The caller moves its `ahead` on. */
struct reader *readers_neediest(struct readers *readers);
