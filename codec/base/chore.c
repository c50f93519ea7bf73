#include "codec/base/chore.h"

void chore_init(struct chore *chore, uint64_t (*run)(void *context), void *context)
{
    *chore = (struct chore){.run = run, .context = context};
    pthread_mutex_init(&chore->mutex, NULL);
    pthread_cond_init(&chore->woken, NULL);
}

static void rest(struct chore *chore, uint64_t duration)
{
    LOCK(&chore->mutex);
    if (!chore->due && !chore->stopping)
        wait_signal_for(&chore->woken, &chore->mutex, duration);
    chore->due = false;
}

static void *repeat(void *argument)
{
    struct chore *chore = argument;
    interrupt_set(interrupt_on_flag(&chore->stopping));
    for (uint64_t pause; !chore->stopping && (pause = chore->run(chore->context)) != CHORE_DONE;)
        rest(chore, pause);
    return NULL;
}

int chore_start(struct chore *chore, struct error *err)
{
    if (!chore->started)
        TRY(thread_start(&chore->thread, repeat, chore, err));
    chore->started = true;
    return 0;
}

void chore_wake(struct chore *chore)
{
    LOCK(&chore->mutex);
    chore->due = true;
    pthread_cond_signal(&chore->woken);
}

void chore_stop(struct chore *chore)
{
    if (!chore->started)
        return;
    chore->stopping = true;
    chore_wake(chore);
    pthread_join(chore->thread, NULL);
    chore->started = false;
}
