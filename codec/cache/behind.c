#include "codec/cache/behind.h"

#include "codec/base/workers.h"
#include "codec/cache/room.h"

#define BACKLOG (32 * MIB)
#define SHORTEST_REST_MS 1000

struct job {
    struct writes *writes;
    struct cache_entry *entry;
    struct block *block;
    uint64_t offset;
    bool taken;
    TAILQ_ENTRY(job) link;
};

static bool write_next(struct workers *workers);

static struct workers writers = WORKERS(write_next, 2);
static TAILQ_HEAD(, job) queue = TAILQ_HEAD_INITIALIZER(queue); /* Until they are written. */
static uint64_t backlog;
static pthread_cond_t written = PTHREAD_COND_INITIALIZER;

int write_if_possible(struct cache_entry *entry, uint8_t *const *parts, size_t size,
                      uint64_t offset, struct error *err)
{
    struct cache_folder *folder = entry->folder;
    uint64_t started = clock_ms();
    if (started < folder->resting_until)
        error_set(err, ENOSPC, "cannot write to the cache %s", folder->path);
    else if (entry_write(entry, parts, size, offset, err) == 0)
        return 0;
    else
        folder->resting_until = clock_ms() + max_u64(SHORTEST_REST_MS, 10 * (clock_ms() - started));
    folder->write_failures++;
    return -1;
}

/* Adjacent blocks of one chunk. A disk that falls behind thus gets larger writes. */
struct batch {
    struct job *jobs[CACHE_CHUNK / CACHE_BLOCK];
    uint8_t *parts[CACHE_CHUNK / CACHE_BLOCK];
    size_t count, size;
};

static struct job *follower_of(const struct job *before, size_t size_so_far)
{
    uint64_t offset = before->offset + CACHE_BLOCK;
    if (before->block->size < CACHE_BLOCK || offset % CACHE_CHUNK == 0 ||
        size_so_far + CACHE_BLOCK > cache_step(before->entry->folder))
        return NULL;
    struct job *job = TAILQ_FIRST(&queue);
    while (job && (job->taken || job->entry != before->entry || job->offset != offset))
        job = TAILQ_NEXT(job, link);
    return job;
}

static struct batch take_batch(void)
{
    struct batch batch = {0};
    struct job *job = TAILQ_FIRST(&queue);
    while (job && job->taken)
        job = TAILQ_NEXT(job, link);
    for (; job; job = follower_of(job, batch.size)) {
        job->taken = true;
        batch.parts[batch.count] = job->block->data;
        batch.jobs[batch.count++] = job;
        batch.size += job->block->size;
    }
    return batch;
}

static bool write_next(struct workers *workers)
{
    struct batch batch = take_batch();
    struct error err;
    if (!batch.count)
        return false;
    struct job first = *batch.jobs[0];

    pthread_mutex_unlock(&workers->mutex);
    int result = write_if_possible(first.entry, batch.parts, batch.size, first.offset, &err);
    for (size_t i = 0; i < batch.count; i++) {
        entry_end_claim(first.entry, batch.jobs[i]->offset);
        block_unpin(batch.jobs[i]->block);
    }
    pthread_mutex_lock(&workers->mutex);

    for (size_t i = 0; i < batch.count; i++) {
        TAILQ_REMOVE(&queue, batch.jobs[i], link);
        free(batch.jobs[i]);
    }
    if (result != 0 && !first.writes->failure.code)
        first.writes->failure = err;
    first.writes->pending -= batch.count;
    backlog -= round_up(batch.size, CACHE_PAGE);
    pthread_cond_broadcast(&written);
    return true;
}

void write_behind(struct writes *writes, struct cache_entry *entry, struct block *block,
                  uint64_t offset)
{
    struct job *job = allocate_raw(1, sizeof *job);
    if (!job) {
        entry_end_claim(entry, offset);
        return;
    }
    *job = (struct job){writes, entry, block, offset, false, {0}};
    block_pin(block);
    LOCK(&writers.mutex);
    TAILQ_INSERT_TAIL(&queue, job, link);
    writes->pending++;
    backlog += round_up(block->size, CACHE_PAGE);
    if (!workers_wake(&writers))
        write_next(&writers);
}

int writes_catch_up(struct error *err)
{
    LOCK(&writers.mutex);
    while (backlog > BACKLOG)
        TRY(wait_signal(&written, &writers.mutex, err));
    return 0;
}

static bool is_pending(const struct cache_entry *entry, uint64_t offset)
{
    const struct job *job = TAILQ_FIRST(&queue);
    while (job && (job->entry != entry || job->offset != offset))
        job = TAILQ_NEXT(job, link);
    return job;
}

void write_await(const struct cache_entry *entry, uint64_t offset)
{
    LOCK(&writers.mutex);
    while (is_pending(entry, offset))
        pthread_cond_wait(&written, &writers.mutex);
}

void writes_finish(struct writes *writes)
{
    LOCK(&writers.mutex);
    while (writes->pending)
        pthread_cond_wait(&written, &writers.mutex);
}
