/* A run of unpacked elements in memory, and the two ways to do arithmetic on it: many at a time as
 * float32 or float64, or one at a time and exactly. */
#pragma once

#include "codec/format/dtype.h"

/* What a vector holds. Runs are followed by zeros up to a multiple of it. */
enum { LANES = 8 };

struct elements {
    const struct dtype *type;
    size_t count;
    uint8_t *data;
};

#define AUTO_ELEMENTS __attribute__((cleanup(elements_free)))

/* Leaves them uninitialised. */
int elements_new(const struct dtype *type, size_t count, struct elements *out, struct error *err);
void elements_free(struct elements *elements);
/* Borrows up to `most` of them. */
struct elements elements_part(const struct elements *all, size_t first, size_t most);

/* Turns them into float32, or into float64 if they need that or `doubled` is set. Those that even
 * float64 would not hold exactly stay as they are. */
int elements_widen(struct elements *elements, bool doubled, struct error *err);

static inline bool elements_are_wide(const struct elements *elements)
{
    return elements->type->tag == DTYPE_FLOAT32 || elements->type->tag == DTYPE_FLOAT64;
}

/* For those that are wide. */
static inline double wide_at(const struct elements *elements, size_t position)
{
    const void *data = elements->data;
    return elements->type->tag == DTYPE_FLOAT32 ? (double)((const float *)data)[position]
                                                : ((const double *)data)[position];
}

/* Holds any element. */
struct number {
    long double real, imaginary;
};

/* Exact for any type that has values. */
struct number number_at(const struct elements *elements, size_t position);
/* A real number itself, and a complex one's magnitude, which is NaN if either part is. */
long double real_at(const struct elements *elements, size_t position);
