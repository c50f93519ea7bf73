/* A source that shows the bytes of another, `source.bare`, at the same offsets, and adds checks. */
#pragma once

#include "codec/source/source.h"

struct layer {
    struct source source;
    void *sums;                /* What it checks against. */
    void (*free_sums)(void *); /* NULL in one from `check_alike`, which borrows those and `bare`. */
};

/* Shares `bare`, and takes on its size and its habits. `sums` is `size` zeroed bytes, whose content
 * `free_sums` frees. */
int layer_new(struct source *bare, const struct source_ops *ops, size_t size,
              void (*free_sums)(void *), struct source **out, struct error *err);

static inline void *layer_sums(const struct source *layer)
{
    return ((const struct layer *)layer)->sums;
}

/* The operations that all layers have alike. Most only pass the call on. */
#define LAYER_OPS                                                                                  \
    .check = layer_check, .backing = layer_backing, .shun = layer_shun, .forget = layer_forget,    \
    .check_alike = layer_check_alike, .describe = layer_describe, .close = layer_close

int layer_check(struct source *layer, struct error *err);
struct backing layer_backing(struct source *layer);
int layer_shun(struct source *layer, const struct extent *ranges, size_t count, struct error *err);
bool layer_forget(struct source *layer, struct extent range);
int layer_check_alike(struct source *layer, struct source *other, struct source **out,
                      struct error *err);
int layer_describe(struct source *layer, json_t *status, struct error *err);
void layer_close(struct source *layer);
