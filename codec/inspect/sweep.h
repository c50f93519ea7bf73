/* Goes through the values of many tensors on all cores, in bounded memory. Tensors are cut into
 * the same pieces and the results are joined in the same order however many cores there are, so
 * the outcome does not depend on that. */
#pragma once

#include "codec/base/progress.h"
#include "codec/base/scope.h"

/* A piece of float32 stays in a core's own cache between its read and its use. */
enum { PIECE_ELEMENTS = 1 << 16 };
/* How many tensors are worth sweeping at once. */
enum { SWEEP_SUBJECTS = 1024 };

struct sweep {
    size_t subject_size, result_size;
    /* How many elements it has to go through, and the bytes that those count for in `progress`. */
    uint64_t (*measure)(const void *subject, uint64_t *size);
    /* On any thread. `result` starts as zeros. */
    int (*work)(const void *subject, uint64_t first, size_t count, void *result, struct error *);
    void (*join)(void *subject, const void *result);
};

/* `subjects` is an array. */
int sweep_run(const struct sweep *sweep, void *subjects, size_t count, struct progress *progress,
              struct error *err);
