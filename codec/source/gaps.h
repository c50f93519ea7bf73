/* The ranges of a source that nobody is going to read. Safe to use from many threads. Leaving them
 * out gives each other byte a *packed* offset, by which a reader who skips them is sequential. */
#pragma once

#include "codec/source/source.h"

struct gaps {
    pthread_mutex_t mutex;
    struct bytes list;
    _Atomic uint64_t total; /* Of their sizes. */
};

void gaps_init(struct gaps *gaps);
void gaps_free(struct gaps *gaps);

/* Gives the whole units of a source that lie in a range, which may be none. */
typedef struct extent gap_fitter(struct source *source, struct extent range);

/* Adds what `fit` leaves of each range. They ascend, and may overlap those that are there. */
int gaps_add(struct gaps *gaps, const struct extent *ranges, size_t count, gap_fitter *fit,
             struct source *source, struct error *err);

/* Cuts a range to the gap, or to the stretch between gaps, in which `offset` lies. */
struct extent gaps_cut(struct gaps *gaps, struct extent range, uint64_t offset);
bool gaps_have(struct gaps *gaps, uint64_t offset);
/* An offset in a gap counts as its end. */
uint64_t gaps_pack(struct gaps *gaps, uint64_t offset);
uint64_t gaps_unpack(struct gaps *gaps, uint64_t packed);

static inline struct extent extent_between(uint64_t start, uint64_t end)
{
    return (struct extent){start, end > start ? end - start : 0};
}
