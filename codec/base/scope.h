/* Allocation, and cleanup that is bound to a scope. */
#pragma once

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "codec/base/error.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Point `pointer` at `count` elements, zeroed (NEW) or not (NEW_RAW), or return an error. */
#define NEW(pointer, count, err)                                                                   \
    do {                                                                                           \
        if (!((pointer) = allocate_zeroed(count, sizeof *(pointer))))                              \
            return fail_memory(err);                                                               \
    } while (0)
#define NEW_RAW(pointer, count, err)                                                               \
    do {                                                                                           \
        if (!((pointer) = allocate_raw(count, sizeof *(pointer))))                                 \
            return fail_memory(err);                                                               \
    } while (0)

static inline void *allocate_zeroed(size_t count, size_t size)
{
    return calloc(count ? count : 1, size);
}

static inline void *allocate_raw(size_t count, size_t size)
{
    return reallocarray(NULL, count ? count : 1, size);
}

/* `AUTO(name) type *x` calls name(x) at the end of the scope, unless x is NULL by then. */
#define AUTO(destructor) __attribute__((cleanup(destructor##_at_exit), unused))
#define DEFINE_AUTO(destructor)                                                                    \
    static inline void destructor##_at_exit(void *variable)                                        \
    {                                                                                              \
        if (*(void **)variable)                                                                    \
            destructor(*(void **)variable);                                                        \
    }

DEFINE_AUTO(free)
DEFINE_AUTO(pthread_mutex_unlock)

static inline void close_at_exit(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}

/* Move a value out of an AUTO variable. */
#define TAKE(pointer) take_pointer(&(pointer))

static inline void *take_pointer(void *variable)
{
    void *pointer = *(void **)variable;
    *(void **)variable = NULL;
    return pointer;
}

static inline int take_fd(int *variable)
{
    int fd = *variable;
    *variable = -1;
    return fd;
}

/* Holds a mutex until the end of the scope. */
#define LOCK(mutex)                                                                                \
    AUTO(pthread_mutex_unlock) pthread_mutex_t *held = (pthread_mutex_lock(mutex), (mutex))
