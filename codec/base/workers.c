#include "codec/base/workers.h"

#define IDLE_MS 1000

static void *keep_working(void *argument)
{
    struct workers *workers = argument;
    struct error ignored;
    LOCK(&workers->mutex);
    for (uint64_t busy_at = clock_ms();;) {
        if (workers->work(workers)) {
            busy_at = clock_ms();
        } else if (clock_ms() < busy_at + IDLE_MS) {
            workers->idle++;
            wait_signal(&workers->wanted, &workers->mutex, &ignored);
            workers->idle--;
        } else {
            workers->running--;
            return NULL;
        }
    }
}

bool workers_wake(struct workers *workers)
{
    struct error ignored;
    pthread_t thread;
    if (workers->idle) {
        pthread_cond_signal(&workers->wanted);
    } else if (workers->running < workers->most &&
               thread_start(&thread, keep_working, workers, &ignored) == 0) {
        pthread_detach(thread);
        workers->running++;
    }
    return workers->running;
}
