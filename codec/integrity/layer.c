#include "codec/integrity/layer.h"

static int lay_over(struct source *bare, const struct source_ops *ops, void *sums,
                    struct source **out, struct error *err)
{
    struct layer *layer;
    NEW(layer, 1, err);
    source_init(*out = &layer->source, ops, bare->size);
    layer->source.bare = bare;
    layer->source.overread = bare->overread;
    layer->source.concurrency = bare->concurrency;
    layer->sums = sums;
    return 0;
}

int layer_new(struct source *bare, const struct source_ops *ops, size_t size,
              void (*free_sums)(void *), struct source **out, struct error *err)
{
    AUTO(free) uint8_t *sums = NULL;
    NEW(sums, size, err);
    TRY(lay_over(bare, ops, sums, out, err));
    source_share(bare);
    ((struct layer *)*out)->free_sums = free_sums;
    sums = NULL;
    return 0;
}

int layer_check_alike(struct source *layer, struct source *other, struct source **out,
                      struct error *err)
{
    return lay_over(other, layer->ops, layer_sums(layer), out, err);
}

void layer_close(struct source *layer)
{
    struct layer *self = (struct layer *)layer;
    if (self->free_sums) {
        source_close(layer->bare);
        self->free_sums(self->sums);
        free(self->sums);
    }
    free(self);
}

int layer_check(struct source *layer, struct error *err)
{
    return source_check(layer->bare, err);
}

struct backing layer_backing(struct source *layer)
{
    return source_backing(layer->bare);
}

int layer_shun(struct source *layer, const struct extent *ranges, size_t count, struct error *err)
{
    return source_shun(layer->bare, ranges, count, err);
}

bool layer_forget(struct source *layer, struct extent range)
{
    return source_forget(layer->bare, range);
}

int layer_describe(struct source *layer, json_t *status, struct error *err)
{
    return source_describe(layer->bare, status, err);
}
