/* The inner loops. Each takes wide elements, a multiple of LANES of them, and is as exact as
 * float64. Every processor gives the same bits. */
#pragma once

#include "codec/inspect/elements.h"

/* The sums are of each value less the first, so that a large mean does not drown the spread. Only
 * if `squares` is finite were all the values, and does the rest mean anything. */
struct sums {
    double min, max, sum, squares;
    uint64_t zeros;
};

/* There is at least one value. */
struct sums lanes_sum(const struct elements *values);

/* b is close to a if |a - b| <= absolute + relative * |b|. */
struct tolerance {
    double absolute, relative;
};

/* Two NaNs are equal, and so are infinities of one sign. Neither is close to anything else. */
struct distance {
    double largest;  /* Of |a - b|, where NaN is larger than all. */
    uint64_t beyond; /* Pairs that are not close. */
};

/* Both have one type. `largest` may be 0 if it is no larger than the one that is `known`. */
struct distance lanes_compare(const struct elements *a, const struct elements *b,
                              struct tolerance tolerance, double known);
