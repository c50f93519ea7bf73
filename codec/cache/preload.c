#include "codec/cache/preload.h"

#include "codec/base/progress.h"

int preload_block(struct source *source, uint64_t *offset, struct error *err)
{
    AUTO_LOAN struct loan loan = {0};
    TRY(interrupt_check(err));
    TRY(source_lend(source, source->size - *offset, *offset, &loan, err));
    if (!loan.size)
        return fail(err, EDAMAGED,
                    "some of the data does not match its checksum at the origin; "
                    "'hurray verify' tells which");
    *offset += loan.size;
    return 0;
}

static void *keep_preloading(void *argument)
{
    struct preload *preload = argument;
    struct source *source = preload->source;
    struct error err;
    uint64_t goal = min_u64(source->size, preload_room(preload->limit));
    interrupt_set(interrupt_on_flag(&preload->stopping));
    for (uint64_t offset = preload->next_missing(source, 0); offset < goal;) {
        if (preload_block(source, &offset, &err) != 0 &&
            (err.code != ETIMEDOUT || wait_ms(1000, &err) != 0))
            break;
        offset = preload->next_missing(source, offset);
    }
    return NULL;
}

int preload_start(struct preload *preload, struct error *err)
{
    TRY(thread_start(&preload->thread, keep_preloading, preload, err));
    preload->running = true;
    return 0;
}

void preload_stop(struct preload *preload)
{
    preload->stopping = true;
    if (preload->running)
        pthread_join(preload->thread, NULL);
}

int preload_now(struct source *source, struct error *err)
{
    AUTO_PROGRESS struct progress progress = progress_begin("fetching", source->size);
    for (uint64_t offset = 0, before = 0; offset < source->size; before = offset) {
        TRY(preload_block(source, &offset, err));
        progress_add(&progress, offset - before);
    }
    return 0;
}
