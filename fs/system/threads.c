#include "fs/system/threads.h"

#include <malloc.h>
#include <pthread.h>
#include <sys/resource.h>

#include "codec/base/number.h"

#define STACK_SIZE MIB
#define BUFFERS_SIZE (2 * MIB) /* For a request, its reply, and what is decoded on the way. */

void threads_make_small(void)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
    /* Each arena reserves 64 MiB, and would keep up to a cacheful of freed blocks for reuse. */
    mallopt(M_ARENA_MAX, 1);
    /* A buffer that is freed and needed again at once should not go back to the kernel between. */
    mallopt(M_MMAP_THRESHOLD, (int)(4 * MIB));
    mallopt(M_TRIM_THRESHOLD, (int)(8 * MIB));
}

unsigned threads_affordable(unsigned wanted)
{
    struct rlimit space;
    struct rlimit data;
    if (getrlimit(RLIMIT_AS, &space) != 0 || getrlimit(RLIMIT_DATA, &data) != 0)
        return wanted;
    uint64_t share = min_u64(space.rlim_cur, data.rlim_cur) / 4;
    return (unsigned)min_u64(wanted, divide_up(share, STACK_SIZE + BUFFERS_SIZE));
}
