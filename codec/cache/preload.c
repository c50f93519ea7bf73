#include "codec/cache/preload.h"

#include "codec/base/progress.h"
#include "codec/cache/entry.h"

enum { PAUSE_MS = 1000 };

static void skip(struct slice *rest, uint64_t size)
{
    size = min_u64(size, rest->size);
    rest->offset += size;
    rest->size -= size;
}

int preload_block(struct slice *rest, struct error *err)
{
    AUTO_LOAN struct loan loan = {0};
    TRY(interrupt_check(err));
    TRY(source_lend(rest->source, rest->size, rest->offset, &loan, err));
    uint64_t size = loan.size ? loan.size : min_u64(rest->size, CACHE_BLOCK);
    if (!loan.size)
        TRY(slice_read_through((struct slice){rest->source, rest->offset, size}, err));
    skip(rest, size);
    return 0;
}

int preload_take(struct preload *preload, struct slice slice, struct error *err)
{
    slice.size = min_u64(slice.size, preload->room);
    preload->room -= slice.size;
    while (slice.size) {
        uint64_t missing =
            preload->next_missing ? preload->next_missing(slice.source, slice.offset) : 0;
        if (missing > slice.offset) {
            skip(&slice, missing - slice.offset);
        } else if (preload_block(&slice, err) != 0) {
            if (err->code != ETIMEDOUT)
                return interrupt_check(err);
            TRY(wait_ms(PAUSE_MS, err));
        }
    }
    return preload->room ? 0 : fail(err, ENOSPC, "the cache is full");
}

static int take_context(struct preload *preload, struct error *err)
{
    struct source *source = preload->context;
    return preload_take(preload, (struct slice){source, 0, source->size}, err);
}

/* It stops short of the limit, or the last blocks would evict the first. */
static uint64_t run(void *context)
{
    struct preload *preload = context;
    struct error err;
    preload->room = preload->limit - preload->limit / 16;
    int result = preload->walk ? preload->walk(preload, &err) : take_context(preload, &err);
    return result != 0 && err.code == ETIMEDOUT ? PAUSE_MS : CHORE_DONE;
}

int preload_start(struct preload *preload, struct error *err)
{
    chore_init(&preload->chore, run, preload);
    return chore_start(&preload->chore, err);
}

void preload_stop(struct preload *preload)
{
    chore_stop(&preload->chore);
}

int preload_now(struct source *source, struct error *err)
{
    AUTO_PROGRESS struct progress progress = progress_begin("fetching", source->size);
    for (struct slice rest = {source, 0, source->size}; rest.size;) {
        TRY(preload_block(&rest, err));
        progress_add(&progress, rest.offset - progress.done);
    }
    return 0;
}
