/* Each loop is written once, in the compiler's vectors, and inlined for each type and processor.
 * The helpers are macros, as a function cannot portably take a vector this wide. */
#include "codec/inspect/lanes.h"

#include <math.h>

#include "codec/values/kernels.h"

enum { WIDTH = 4, VECTORS = LANES / WIDTH }; /* Several sums at once hide each other's latency. */

typedef double reals __attribute__((vector_size(WIDTH * sizeof(double))));
typedef int64_t masks __attribute__((vector_size(WIDTH * sizeof(int64_t))));

#define INLINE static inline __attribute__((always_inline))
/* NOLINTNEXTLINE(bugprone-macro-parentheses): `v` is declared here. */
#define EACH_VECTOR(v) _Pragma("GCC unroll 2") for (size_t v = 0; (v) < VECTORS; (v)++)
#define FOUR(p) ((reals){(double)(p)[0], (double)(p)[1], (double)(p)[2], (double)(p)[3]})
#define LOAD(elements, i, doubled)                                                                 \
    ((doubled) ? FOUR((const double *)(const void *)(elements)->data + (i))                        \
               : FOUR((const float *)(const void *)(elements)->data + (i)))
#define CHOOSE(mask, yes, no) ((reals)(((mask) & (masks)(yes)) | (~(mask) & (masks)(no))))
#define MAGNITUDE(x) ((reals)((masks)(x)&INT64_MAX))

INLINE struct sums sum_as(const struct elements *values, bool doubled)
{
    double first = wide_at(values, 0);
    reals origin = {first, first, first, first};
    reals min[VECTORS] = {origin, origin};
    reals max[VECTORS] = {origin, origin};
    reals sum[VECTORS] = {0};
    reals squares[VECTORS] = {0};
    masks zeros = {0};
    for (size_t i = 0; i < values->count; i += LANES) {
        EACH_VECTOR(v)
        {
            reals x = LOAD(values, i + v * WIDTH, doubled);
            min[v] = CHOOSE(x < min[v], x, min[v]);
            max[v] = CHOOSE(x > max[v], x, max[v]);
            zeros -= x == 0;
            sum[v] += x - origin;
            squares[v] += (x - origin) * (x - origin);
        }
    }
    struct sums all = {.min = first, .max = first};
    for (size_t lane = 0; lane < WIDTH; lane++) {
        EACH_VECTOR(v)
        {
            all.min = min[v][lane] < all.min ? min[v][lane] : all.min;
            all.max = max[v][lane] > all.max ? max[v][lane] : all.max;
            all.sum += sum[v][lane];
            all.squares += squares[v][lane];
        }
        all.zeros += (uint64_t)zeros[lane];
    }
    return all;
}

/* Unless it is `careful`, the result is right only if it is finite. */
INLINE struct distance compare_as(const struct elements *a, const struct elements *b,
                                  struct tolerance tolerance, bool doubled, bool careful)
{
    reals largest[VECTORS] = {0};
    masks close = {0};
    for (size_t i = 0; i < a->count; i += LANES) {
        EACH_VECTOR(v)
        {
            reals x = LOAD(a, i + v * WIDTH, doubled);
            reals y = LOAD(b, i + v * WIDTH, doubled);
            reals gap = MAGNITUDE(x - y);
            masks within = gap <= tolerance.absolute + tolerance.relative * MAGNITUDE(y);
            if (careful) {
                masks equal = (x == y) | ((x != x) & (y != y)); /* NOLINT: true of a NaN. */
                gap = (reals)((masks)gap & ~equal);
                within = (within & (gap < HUGE_VAL)) | equal;
            }
            close -= within;
            /* As integers, magnitudes keep their order, and NaN comes after infinity. */
            largest[v] = CHOOSE((masks)gap > (masks)largest[v], gap, largest[v]);
        }
    }
    struct distance all = {.beyond = a->count};
    for (size_t lane = 0; lane < WIDTH; lane++) {
        EACH_VECTOR(v)
        if (largest[v][lane] > all.largest || isnan(largest[v][lane]))
            all.largest = largest[v][lane];
        all.beyond -= (uint64_t)close[lane];
    }
    return all;
}

INLINE int32_t bits_of(float magnitude)
{
    return (int32_t)bits_of_float(magnitude);
}

/* Counts in float32, which is several times as fast. Rounding keeps the order of numbers, so that
 * is right unless a gap rounds to the tolerance itself. Returns false then, and if a gap may be
 * as large as `known`. */
INLINE bool count_float32(const struct elements *a, const struct elements *b, double tolerance,
                          double known, uint64_t *beyond)
{
    const float *x = (const void *)a->data;
    const float *y = (const void *)b->data;
    int32_t limit = bits_of(fabsf((float)tolerance));
    int32_t largest = 0;
    int32_t over = 0;
    int32_t on = 0;
#pragma omp simd reduction(max : largest) reduction(+ : over, on)
    for (size_t i = 0; i < a->count; i++) {
        int32_t gap = bits_of(fabsf(x[i] - y[i]));
        largest = gap > largest ? gap : largest;
        over += gap > limit;
        on += gap == limit;
    }
    *beyond = (uint64_t)over;
    return (!on || !limit) && largest < bits_of(isnan(known) ? HUGE_VALF : (float)known);
}

INLINE struct sums sum_any(const struct elements *values)
{
    return values->type->tag == DTYPE_FLOAT64 ? sum_as(values, true) : sum_as(values, false);
}

INLINE struct distance compare_any(const struct elements *a, const struct elements *b,
                                   struct tolerance tolerance, double known)
{
    struct distance found = {0};
    if (a->type->tag == DTYPE_FLOAT64)
        return compare_as(a, b, tolerance, true, true);
    if (tolerance.relative == 0 && count_float32(a, b, tolerance.absolute, known, &found.beyond))
        return found;
    found = compare_as(a, b, tolerance, false, false);
    return isfinite(found.largest) ? found : compare_as(a, b, tolerance, false, true);
}

WIDE static struct sums sum_wide(const struct elements *values)
{
    return sum_any(values);
}

WIDE static struct distance compare_wide(const struct elements *a, const struct elements *b,
                                         struct tolerance tolerance, double known)
{
    return compare_any(a, b, tolerance, known);
}

struct sums lanes_sum(const struct elements *values)
{
    return runs_wide() ? sum_wide(values) : sum_any(values);
}

struct distance lanes_compare(const struct elements *a, const struct elements *b,
                              struct tolerance tolerance, double known)
{
    return runs_wide() ? compare_wide(a, b, tolerance, known) : compare_any(a, b, tolerance, known);
}
