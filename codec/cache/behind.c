#include "codec/cache/behind.h"

#include "codec/base/workers.h"

#define BACKLOG (32 * MIB)
#define SHORTEST_REST_MS 1000

struct job {
    struct writes *writes;
    struct cache_entry *entry;
    struct block *block;
    uint64_t offset;
    STAILQ_ENTRY(job) link;
};

static bool write_next(struct workers *workers);

static struct workers writers = WORKERS(write_next, 3);
static STAILQ_HEAD(, job) queue = STAILQ_HEAD_INITIALIZER(queue);
static uint64_t backlog;
static pthread_cond_t written = PTHREAD_COND_INITIALIZER;

int write_if_possible(struct cache_entry *entry, uint8_t *data, size_t size, uint64_t offset,
                      struct error *err)
{
    struct cache_folder *folder = entry->folder;
    uint64_t started = clock_ms();
    if (started < folder->resting_until)
        error_set(err, ENOSPC, "cannot write to the cache %s", folder->path);
    else if (entry_write(entry, data, size, offset, err) == 0)
        return 0;
    else
        folder->resting_until = clock_ms() + max_u64(SHORTEST_REST_MS, 10 * (clock_ms() - started));
    folder->write_failures++;
    return -1;
}

static bool write_next(struct workers *workers)
{
    AUTO(free) struct job *job = STAILQ_FIRST(&queue);
    struct error err;
    if (!job)
        return false;
    STAILQ_REMOVE_HEAD(&queue, link);
    size_t size = job->block->size;

    pthread_mutex_unlock(&workers->mutex);
    int result = write_if_possible(job->entry, job->block->data, size, job->offset, &err);
    entry_end_claim(job->entry, job->offset);
    block_unpin(job->block);
    pthread_mutex_lock(&workers->mutex);

    if (result != 0 && !job->writes->failure.code)
        job->writes->failure = err;
    job->writes->pending--;
    backlog -= round_up(size, CACHE_PAGE);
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
    *job = (struct job){writes, entry, block, offset, {0}};
    block_pin(block);
    LOCK(&writers.mutex);
    STAILQ_INSERT_TAIL(&queue, job, link);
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

void writes_finish(struct writes *writes)
{
    LOCK(&writers.mutex);
    while (writes->pending)
        pthread_cond_wait(&written, &writers.mutex);
}
