/* Time, and waits that can be interrupted. */
#pragma once

#include <stdatomic.h>

#include "codec/base/number.h"
#include "codec/base/scope.h"

/* Milliseconds and microseconds on a clock that only moves forward. */
uint64_t clock_ms(void);
uint64_t clock_us(void);

/* Whoever starts work on a thread says how to tell that it is no longer wanted: the reader was
 * killed, the pool is closing. Every wait below that work then ends within a tenth of a second. */
struct interrupt {
    bool (*pending)(void *context);
    void *context;
};

/* Holds for the calling thread, until it is set again. */
void interrupt_set(struct interrupt interrupt);
/* One that is pending while the flag, which it borrows, is set. */
struct interrupt interrupt_on_flag(atomic_bool *flag);
/* Fails with EINTR once this thread's work is no longer wanted. */
int interrupt_check(struct error *err);

/* Waits for poll(2) `events` until `deadline`, a clock_ms() time, and tells whether they came. */
int wait_ready(int fd, short events, uint64_t deadline, bool *ready, struct error *err);
/* The same, but fails with ETIMEDOUT if they did not. */
int wait_fd(int fd, short events, uint64_t deadline, struct error *err);
/* Sleeps. */
int wait_ms(uint64_t duration, struct error *err);
/* Waits for a signal or a tenth of a second, so the caller loops on its own condition. */
int wait_signal(pthread_cond_t *condition, pthread_mutex_t *mutex, struct error *err);
/* Waits for a signal or for so many milliseconds. Only a signal interrupts this. */
void wait_signal_for(pthread_cond_t *condition, pthread_mutex_t *mutex, uint64_t duration);
/* Locks a mutex whose holder may itself be waiting. Fails with ETIMEDOUT at `deadline`. */
int wait_lock(pthread_mutex_t *mutex, uint64_t deadline, struct error *err);
/* As LOCK, but with wait_lock(), whose failure it passes on. */
#define WAIT_LOCK(mutex, deadline, err)                                                            \
    TRY(wait_lock(mutex, deadline, err));                                                          \
    AUTO(pthread_mutex_unlock) pthread_mutex_t *held = (mutex)
/* Joins a thread. After a failure it has still to be joined. */
int wait_thread(pthread_t thread, struct error *err);

/* Starts a thread that leaves all signals to the main one. */
int thread_start(pthread_t *thread, void *(*run)(void *), void *argument, struct error *err);
