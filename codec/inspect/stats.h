/* What a tensor's values add up to. A complex value counts as its magnitude. */
#pragma once

#include "codec/inspect/specimen.h"
#include "codec/inspect/sweep.h"

struct tally {
    uint64_t finite, zeros, nans, infinities;
    uint64_t first_bad; /* If any value is not finite: the first one's position, or NOT_SET. */
    /* Of the finite values. The mean is origin + offset, and `squares` are of distances from it. */
    long double min, max, origin, offset, squares;
};

/* Each needs a finite value. The deviation is that of the population, as numpy.std has it. */
double tally_mean(const struct tally *tally);
double tally_deviation(const struct tally *tally);

enum { MAX_BINS = 20 };

/* As numpy.histogram has it, the last bin includes its upper edge. */
struct histogram {
    unsigned bins; /* 0 if no value is finite. */
    bool discrete; /* Each bin has one value only: its lower edge. */
    double edges[MAX_BINS + 1];
    uint64_t counts[MAX_BINS];
};

struct stats {
    struct specimen specimen;
    bool vast; /* Then there is no tally, as for a tensor without values. */
    struct tally tally;
    struct histogram histogram;
};

/* Free the specimen afterwards, also on failure. */
int stats_begin(struct collection *collection, uint32_t index, struct stats *out,
                struct error *err);
/* Histograms take a second reading. */
int stats_take(struct stats *all, size_t count, bool histograms, struct progress *progress,
               struct error *err);
