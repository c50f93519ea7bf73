/* Buffers of one size, for bytes on their way to or from the kernel. They lie in huge pages, which
 * it pins fastest, and the one given back last is taken first, while the processor still has it
 * cached. A pool keeps as many as were ever in use at once. */
#pragma once

#include "codec/base/bytes.h"

#define HUGE_PAGE (2 * MIB)

struct pool {
    pthread_mutex_t mutex;
    size_t buffer_size;
    void *spare;        /* Each starts with a pointer to the next. */
    struct bytes pages; /* void * */
};

/* `size` divides a huge page. */
#define POOL(size)                                                                                 \
    {                                                                                              \
        .mutex = PTHREAD_MUTEX_INITIALIZER, .buffer_size = (size)                                  \
    }

/* Gives NULL if memory has run out. */
void *pool_take(struct pool *pool);
void pool_give_back(struct pool *pool, void *buffer);
/* Frees the buffers that are still in use too. */
void pool_free(struct pool *pool);
