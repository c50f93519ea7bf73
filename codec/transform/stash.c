#include "codec/transform/stash.h"

#define MOST_KEPT (8 * MIB) /* Of a tensor's scales. */

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void stash_free(struct stash *stash)
{
    free(TAKE(stash->scales));
}

void stash_put(struct stash *stash, uint64_t first, size_t count, const float *scales)
{
    LOCK(&mutex);
    if (first + count > MOST_KEPT || stash->taken >= stash->count)
        return;
    if (!stash->scales)
        stash->scales = allocate_zeroed(min_u64(stash->count, MOST_KEPT), sizeof *scales);
    if (stash->scales)
        memcpy(stash->scales + first, scales, count * sizeof *scales);
}

bool stash_take(struct stash *stash, uint64_t first, size_t count, float *scales)
{
    LOCK(&mutex);
    bool has_all = stash->scales && first + count <= MOST_KEPT;
    for (size_t i = 0; has_all && i < count; i++)
        has_all = (scales[i] = stash->scales[first + i]) != 0;
    if ((stash->taken += count) >= stash->count)
        stash_free(stash);
    return has_all;
}
