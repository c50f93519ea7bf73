#include "codec/integrity/layer.h"

void layer_init(struct source *layer, const struct source_ops *ops, struct source *bare)
{
    source_init(layer, ops, bare->size);
    layer->bare = bare;
    layer->overread = bare->overread;
    layer->concurrency = bare->concurrency;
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
