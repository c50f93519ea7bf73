#include "codec/cache/intake.h"

/* However many readers there are, only these hold memory for bytes that have yet to come. */
enum { MOST_TRANSFERS = 32 };

struct arrival {
    struct landing landing;
    struct intake *intake;
    struct cache_entry *entry;
    uint64_t offset;
    struct run *run;
    size_t handed_on;
    struct transfer transfer;
};

static double seconds(void)
{
    return (double)clock_us() / 1e6;
}

static double add_delivered(struct intake *intake, size_t size)
{
    LOCK(&intake->mutex);
    return intake->pace.delivered += (double)size;
}

static void hand_on(struct landing *landing)
{
    struct arrival *arrival = (struct arrival *)landing;
    if (arrival->transfer.answered == 0)
        arrival->transfer.answered = seconds();
    while (arrival->handed_on < landing->size &&
           arrival->handed_on + run_next(arrival->run)->size <= landing->filled) {
        struct block *block = run_next(arrival->run);
        add_delivered(arrival->intake, block->size);
        arrival->entry->folder->fetched_bytes += block->size;
        write_behind(&arrival->intake->writes, arrival->entry, block,
                     arrival->offset + arrival->handed_on);
        arrival->handed_on += block->size;
        run_advance(arrival->run);
    }
}

/* Those who wait for their turn share a timeout of those who have theirs. */
static int begin_transfer(struct intake *intake, struct error *err)
{
    LOCK(&intake->mutex);
    for (uint64_t timeouts = intake->timeouts; intake->transfers == MOST_TRANSFERS;) {
        TRY(wait_signal(&intake->ended, &intake->mutex, err));
        if (intake->timeouts != timeouts) {
            *err = intake->timeout;
            return -1;
        }
    }
    intake->transfers++;
    return 0;
}

static void end_transfer(struct intake *intake, struct transfer *transfer,
                         const struct error *failure)
{
    LOCK(&intake->mutex);
    intake->transfers--;
    pthread_cond_signal(&intake->ended);
    if (failure && failure->code == ETIMEDOUT) {
        intake->timeouts++;
        intake->timeout = *failure;
    }
    if (failure || transfer->size < CACHE_BLOCK)
        return;
    transfer->ended = seconds();
    pace_note(&intake->pace, transfer);
    block_source_set_stride(intake->owner, pace_stride(&intake->pace, intake->origin->concurrency));
}

static int receive(struct arrival *arrival, uint8_t **parts, size_t count, struct error *err)
{
    struct source *origin = arrival->intake->origin;
    TRY(writes_catch_up(err));
    for (size_t i = 0; i < count; i++) {
        struct block *block = arrival->run->blocks[arrival->run->done + i];
        TRY(block_allocate(block, err));
        parts[i] = block->data;
        arrival->landing.size += block->size;
    }
    arrival->transfer = (struct transfer){(double)arrival->landing.size, seconds(),
                                          .delivered_before = add_delivered(arrival->intake, 0)};
    return origin->ops->fetch(origin, &arrival->landing, run_next(arrival->run)->entry.key, err);
}

int intake_fetch(struct intake *intake, struct cache_entry *entry, uint64_t offset, struct run *run,
                 size_t count, struct error *err)
{
    uint8_t *parts[LONGEST_RUN];
    struct arrival arrival = {
        {parts, CACHE_BLOCK, .on_filled = hand_on}, intake, entry, offset, .run = run};
    TRY(begin_transfer(intake, err));
    int result = receive(&arrival, parts, count, err);
    end_transfer(intake, &arrival.transfer, result ? err : NULL);
    return result;
}

int intake_describe(struct intake *intake, json_t *status, struct error *err)
{
    TRY(source_describe(intake->origin, status, err));
    LOCK(&intake->mutex);
    struct stride stride = pace_stride(&intake->pace, intake->origin->concurrency);
    return json_put(status, "prefetch",
                    json_pack("{si so so}", "connections", (int)stride.loads, "request",
                              json_from_u64(stride.batch), "window", json_from_u64(stride.window)),
                    err);
}

void intake_init(struct intake *intake, struct source *origin, struct block_source *owner)
{
    *intake = (struct intake){.origin = origin, .owner = owner};
    pthread_mutex_init(&intake->mutex, NULL);
    pthread_cond_init(&intake->ended, NULL);
    owner->stride = DISK_STRIDE;
}

void intake_close(struct intake *intake)
{
    writes_finish(&intake->writes);
    source_close(intake->origin);
}
