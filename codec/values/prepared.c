/* The state behind `struct values`: what has been worked out, by item. */
#include <fcntl.h>
#include <sys/mman.h>

#include "codec/base/io.h"
#include "codec/values/tensor.h"
#include "codec/values/values.h"

#define MEMORY_BUDGET (32 * MIB)
#define SMALLEST_MAPPED (64 * KIB) /* A process has only so many mappings. */

struct record {
    struct map_entry entry;
    bool done;
    struct error *fault; /* A broken rule, which no second attempt would mend. */
    struct prepared prepared;
};

struct values {
    const struct volume *volume;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    struct map records;
};

static _Atomic uint64_t memory; /* In the tables of all volumes. */

int values_new(const struct volume *volume, struct values **out, struct error *err)
{
    NEW(*out, 1, err);
    (*out)->volume = volume;
    pthread_mutex_init(&(*out)->mutex, NULL);
    pthread_cond_init(&(*out)->changed, NULL);
    return 0;
}

void prepared_free(struct prepared *prepared)
{
    if (prepared->state)
        prepared->free_state(prepared->state);
    memory -= prepared->mapped ? 0 : prepared->count * sizeof *prepared->pairs;
    if (prepared->mapped)
        munmap(prepared->pairs, prepared->mapped);
    else
        free(prepared->pairs);
    *prepared = (struct prepared){0};
}

static void record_free(void *pointer)
{
    struct record *record = pointer;
    prepared_free(&record->prepared);
    free(record->fault);
    free(record);
}

void values_free(struct values *values)
{
    if (values)
        map_free(&values->records, record_free);
    free(values);
}

int tensor_open(struct values *values, uint32_t index, struct tensor **out, struct error *err)
{
    struct tensor *tensor;
    NEW_RAW(tensor, 1, err);
    tensor->values = values;
    tensor->volume = values->volume;
    tensor->index = index;
    tensor->item = volume_item(values->volume, index);
    item_decode(tensor->item, &tensor->d);
    *out = tensor;
    return 0;
}

/* The blocks are allocated first: a full disk would otherwise show as SIGBUS. */
static int map_scratch(struct prepared *prepared, size_t size, struct error *err)
{
    AUTO(close) int fd = -1;
    TRY(open_scratch(NULL, &fd, err));
    errno = posix_fallocate(fd, 0, (off_t)size);
    void *mapping =
        errno ? MAP_FAILED : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapping == MAP_FAILED)
        return fail_errno(err, "cannot make a %s index in TMPDIR", format_size(size).text);
    prepared->pairs = mapping;
    prepared->mapped = size;
    return 0;
}

int prepared_reserve(struct prepared *prepared, size_t count, struct error *err)
{
    size_t size = size_mul(count, sizeof *prepared->pairs);
    if (size >= SMALLEST_MAPPED && size_add(memory, size) > MEMORY_BUDGET) {
        TRY(map_scratch(prepared, size, err));
    } else {
        NEW_RAW(prepared->pairs, count, err);
        memory += size;
    }
    prepared->count = count;
    return 0;
}

/* Gives the tensor's finished record, or a new one that the caller must finish. */
static int claim(struct values *values, uint32_t index, struct record **out, struct error *err)
{
    LOCK(&values->mutex);
    while ((*out = map_find(&values->records, index)) && !(*out)->done)
        TRY(wait_signal(&values->changed, &values->mutex, err));
    if (*out)
        return 0;
    AUTO(free) struct record *record = NULL;
    NEW(record, 1, err);
    record->entry.key = index;
    TRY(map_add(&values->records, &record->entry, err));
    *out = TAKE(record);
    return 0;
}

static void finish(struct values *values, struct record *record, const struct error *failure)
{
    if (failure)
        prepared_free(&record->prepared);
    if (failure && failure->code == EBADMSG && (record->fault = malloc(sizeof *failure)))
        *record->fault = *failure;
    LOCK(&values->mutex);
    record->done = true;
    if (failure && !record->fault) {
        map_remove(&values->records, &record->entry);
        free(record);
    }
    pthread_cond_broadcast(&values->changed);
}

int tensor_prepare(const struct tensor *tensor, preparer *prepare, const struct prepared **out,
                   struct error *err)
{
    struct record *record;
    TRY(claim(tensor->values, tensor->index, &record, err));
    *out = &record->prepared;
    if (!record->done) {
        int result = prepare(tensor, &record->prepared, err);
        finish(tensor->values, record, result ? err : NULL);
        return result;
    }
    if (record->fault)
        *err = *record->fault;
    return record->fault ? -1 : 0;
}
