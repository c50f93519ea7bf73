#include "codec/base/wait.h"

#include <poll.h>
#include <signal.h>
#include <time.h>

enum { SLICE_MS = 100 };

static _Thread_local struct interrupt current;

uint64_t clock_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

uint64_t clock_ms(void)
{
    return clock_us() / 1000;
}

void interrupt_set(struct interrupt interrupt)
{
    current = interrupt;
}

static bool flag_is_set(void *flag)
{
    return atomic_load((atomic_bool *)flag);
}

struct interrupt interrupt_on_flag(atomic_bool *flag)
{
    return (struct interrupt){flag_is_set, flag};
}

static int fail_late(struct error *err)
{
    return fail(err, ETIMEDOUT, "no answer in time");
}

int interrupt_check(struct error *err)
{
    return current.pending && current.pending(current.context) ? fail(err, EINTR, "interrupted")
                                                               : 0;
}

int wait_ready(int fd, short events, uint64_t deadline, bool *ready, struct error *err)
{
    for (*ready = false; !*ready;) {
        TRY(interrupt_check(err));
        uint64_t now = clock_ms();
        if (now >= deadline)
            break;
        struct pollfd watched = {.fd = fd, .events = events};
        int count = poll(&watched, 1, (int)min_u64(deadline - now, SLICE_MS));
        if (count < 0 && errno != EINTR)
            return fail_errno(err, "poll");
        *ready = count > 0;
    }
    return 0;
}

int wait_fd(int fd, short events, uint64_t deadline, struct error *err)
{
    bool ready;
    TRY(wait_ready(fd, events, deadline, &ready, err));
    return ready ? 0 : fail_late(err);
}

int wait_ms(uint64_t duration, struct error *err)
{
    return wait_ready(-1, 0, clock_ms() + duration, &(bool){false}, err);
}

static struct timespec time_after(uint64_t duration)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += (long)(duration % 1000) * 1000000;
    until.tv_sec += (time_t)(duration / 1000) + until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    return until;
}

void wait_signal_for(pthread_cond_t *condition, pthread_mutex_t *mutex, uint64_t duration)
{
    struct timespec until = time_after(duration);
    pthread_cond_timedwait(condition, mutex, &until);
}

int wait_signal(pthread_cond_t *condition, pthread_mutex_t *mutex, struct error *err)
{
    wait_signal_for(condition, mutex, SLICE_MS);
    return interrupt_check(err);
}

int wait_lock(pthread_mutex_t *mutex, uint64_t deadline, struct error *err)
{
    for (;;) {
        struct timespec until = time_after(SLICE_MS);
        if (pthread_mutex_timedlock(mutex, &until) == 0)
            return 0;
        TRY(interrupt_check(err));
        if (clock_ms() >= deadline)
            return fail_late(err);
    }
}

int wait_thread(pthread_t thread, struct error *err)
{
    for (;;) {
        struct timespec until = time_after(SLICE_MS);
        if (pthread_timedjoin_np(thread, NULL, &until) == 0)
            return 0;
        TRY(interrupt_check(err));
    }
}

int thread_start(pthread_t *thread, void *(*run)(void *), void *argument, struct error *err)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = code;
    return code ? fail_errno(err, "cannot start a thread") : 0;
}
