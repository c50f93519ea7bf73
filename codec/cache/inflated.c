#include "codec/cache/inflated.h"

#include <stdio.h>

#include "codec/cache/copy.h"

#define SMALL (256 * KIB) /* So much is inflated for each read. More goes into the cache. */

struct inflated {
    struct source source;
    struct deflated data;
    struct cache_options options;
    pthread_mutex_t mutex;
    struct source *_Atomic copy;
    char identity[80];
    char label[];
};

/* Worth -1. Bad data may have been damaged on its way here, so it is fetched anew the next time. */
static int fail_to_inflate(const struct inflated *inflated, struct error *err)
{
    struct slice stored = inflated->data.stored;
    if (err->code == EBADMSG)
        source_forget(stored.source, (struct extent){stored.offset, stored.size});
    return fail_within(err, "%s", inflated->label);
}

static int read_small(struct source *source, void *out, size_t size, uint64_t offset,
                      struct error *err)
{
    const struct inflated *inflated = (struct inflated *)source;
    AUTO_BYTES struct bytes all = {0};
    if (deflated_append(&inflated->data, source->size, &all, err) != 0)
        return fail_to_inflate(inflated, err);
    memcpy(out, all.data + offset, size);
    return 0;
}

static int produce(void *context, struct filling *filling, struct error *err)
{
    const struct inflated *inflated = context;
    struct consumer output = filling_start(filling);
    TRY(filling_expect(filling, inflated->data.size, err));
    return deflated_pour(&inflated->data, inflated->data.size, &output, err);
}

static void keep_open(void *context)
{
    (void)context;
}

static int make_copy(struct inflated *inflated, struct error *err)
{
    struct copy_setup setup = {&inflated->options, span_of(inflated->identity), inflated->label,
                               .is_checked = true};
    struct source *copy;
    TRY(wait_lock(&inflated->mutex, UINT64_MAX, err));
    AUTO(pthread_mutex_unlock) pthread_mutex_t *held = &inflated->mutex;
    if (inflated->copy)
        return 0;
    if (copy_open(&setup, (struct producer){produce, NULL, keep_open, inflated, NULL}, &copy,
                  err) != 0)
        return fail_to_inflate(inflated, err);
    inflated->copy = copy;
    return 0;
}

static int lend_copy(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                     struct error *err)
{
    struct inflated *inflated = (struct inflated *)source;
    if (!inflated->copy)
        TRY(make_copy(inflated, err));
    return source_lend(inflated->copy, size, offset, loan, err);
}

/* Inflating checks the zip's CRC. */
static int inflated_audit(struct source *source, struct extent range, bool *covered,
                          struct error *err)
{
    (void)source, (void)range, (void)err;
    *covered = true;
    return 0;
}

static void inflated_close(struct source *source)
{
    struct inflated *inflated = (struct inflated *)source;
    source_close(inflated->copy);
    source_close(inflated->data.stored.source);
    free(inflated);
}

static const struct source_ops small_ops = {
    .read = read_small, .audit = inflated_audit, .close = inflated_close};
static const struct source_ops large_ops = {
    .lend = lend_copy, .audit = inflated_audit, .close = inflated_close};

int inflated_open(const struct deflated *data, const char *version, struct span label,
                  const struct cache_options *options, struct source **out, struct error *err)
{
    struct inflated *inflated = allocate_zeroed(1, sizeof *inflated + label.size + 1);
    if (!inflated)
        return fail_memory(err);
    source_init(&inflated->source, data->size <= SMALL ? &small_ops : &large_ops, data->size);
    source_share(data->stored.source);
    pthread_mutex_init(&inflated->mutex, NULL);
    inflated->data = *data;
    inflated->options = *options;
    memcpy(inflated->label, label.data, label.size);
    if (*version)
        snprintf(inflated->identity, sizeof inflated->identity, "inflated %.40s %" PRIu64, version,
                 data->stored.offset);
    *out = &inflated->source;
    return 0;
}
