/* A source that shows the bytes of another, `source.bare`, at the same offsets, and adds checks. */
#pragma once

#include "codec/source/source.h"

/* Takes on the size and the habits of `bare`, without becoming an owner of it. */
void layer_init(struct source *layer, const struct source_ops *ops, struct source *bare);

int layer_check(struct source *layer, struct error *err);
struct backing layer_backing(struct source *layer);
int layer_shun(struct source *layer, const struct extent *ranges, size_t count, struct error *err);
bool layer_forget(struct source *layer, struct extent range);
int layer_describe(struct source *layer, json_t *status, struct error *err);

/* The operations that it only passes on. */
#define LAYER_OPS                                                                                  \
    .check = layer_check, .backing = layer_backing, .shun = layer_shun, .forget = layer_forget,    \
    .describe = layer_describe
