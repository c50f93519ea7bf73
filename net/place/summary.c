#include "net/place/summary.h"

struct summary {
    struct source source;
    pthread_mutex_t mutex;
    struct source *largest; /* Or NULL. */
};

static int summary_read(struct source *source, void *out, size_t size, uint64_t offset,
                        struct error *err)
{
    (void)source, (void)out, (void)size, (void)offset;
    return fail(err, EISDIR, "this is a folder, not a file");
}

static int summary_describe(struct source *source, json_t *status, struct error *err)
{
    struct summary *summary = (struct summary *)source;
    LOCK(&summary->mutex);
    return summary->largest ? source_describe(summary->largest, status, err) : 0;
}

static void summary_close(struct source *source)
{
    source_close(((struct summary *)source)->largest);
    free(source);
}

static const struct source_ops summary_ops = {
    .read = summary_read,
    .backing = backing_in_cache,
    .describe = summary_describe,
    .close = summary_close,
};

int summary_new(struct source **out, struct error *err)
{
    struct summary *summary;
    NEW(summary, 1, err);
    source_init(*out = &summary->source, &summary_ops, 0);
    pthread_mutex_init(&summary->mutex, NULL);
    return 0;
}

void summary_add(struct source *summary, struct source *file)
{
    struct summary *self = (struct summary *)summary;
    LOCK(&self->mutex);
    summary->size = min_u64(summary->size + file->size, MAX_SOURCE_SIZE);
    if (self->largest && self->largest->size >= file->size)
        return;
    source_close(self->largest);
    self->largest = source_share(file);
}

void summary_attach(struct source *summary, struct volume *volume)
{
    if (!volume->source)
        volume->source = source_share(summary);
}
