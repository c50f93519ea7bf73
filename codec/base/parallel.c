#include "codec/base/parallel.h"

#include <sched.h>

enum { MAX_THREADS = 64 };

struct loop {
    int (*task)(void *context, size_t index, struct error *err);
    void *context;
    size_t count;
    atomic_size_t next;
    atomic_bool failed;
    struct error *err;
};

unsigned processor_count(void)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return MAX_THREADS;
    return (unsigned)min_u64((uint64_t)CPU_COUNT(&allowed), MAX_THREADS);
}

/* The first failure is the loop's. It interrupts the helpers. */
static void note_failure(struct loop *loop, const struct error *failure)
{
    if (!atomic_exchange(&loop->failed, true))
        *loop->err = *failure;
}

static void run_tasks(struct loop *loop)
{
    struct error err;
    for (size_t index; !loop->failed && (index = loop->next++) < loop->count;)
        if (loop->task(loop->context, index, &err) != 0)
            note_failure(loop, &err);
}

/* Only the caller's thread learns of an interrupt, so it has to pass that on. */
static void await_helper(struct loop *loop, pthread_t helper)
{
    struct error err;
    if (wait_thread(helper, &err) == 0)
        return;
    note_failure(loop, &err);
    pthread_join(helper, NULL);
}

static void *help(void *argument)
{
    struct loop *loop = argument;
    interrupt_set(interrupt_on_flag(&loop->failed));
    run_tasks(loop);
    return NULL;
}

int parallel_for(size_t count, unsigned threads,
                 int (*task)(void *context, size_t index, struct error *err), void *context,
                 struct error *err)
{
    struct loop loop = {.task = task, .context = context, .count = count, .err = err};
    pthread_t helpers[MAX_THREADS];
    size_t wanted = min_u64(min_u64(threads, MAX_THREADS), count);
    size_t started = 0;
    struct error ignored; /* Fewer helpers only make the loop slower. */
    while (started + 1 < wanted && thread_start(&helpers[started], help, &loop, &ignored) == 0)
        started++;
    run_tasks(&loop);
    while (started)
        await_helper(&loop, helpers[--started]);
    return loop.failed ? -1 : 0;
}
