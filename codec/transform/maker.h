/* Adds new tensors to a volume: a descriptor for the builder, and its buffers for the workshop. */
#pragma once

#include "codec/transform/outcome.h"
#include "codec/transform/workshop.h"
#include "codec/volume/builder.h"

struct maker {
    struct builder *builder;
    struct workshop *shop;
    uint32_t source; /* The workshop's number in the builder's volume. */
    struct outcome *outcome;
};

/* What becomes of one chosen tensor, with all its members. */
struct plan {
    uint32_t item;                    /* In the workshop's input. */
    const struct dtype *own, *wanted; /* The type of its values now, and afterwards. */
    const struct scheme *scheme;      /* Or NULL. */
};

/* Each takes the shape and the place in a parent from `d`, which it overwrites. */

/* A partition's head, whose members must follow. */
int make_head(struct maker *m, const struct plan *plan, struct descriptor *d, uint32_t members,
              struct span name, struct error *err);
/* `values` are in row-major order, with a byte for each sub-byte element. They are quantized if the
 * plan has a scheme that suits the shape. */
int make_dense(struct maker *m, const struct plan *plan, struct source *values,
               struct descriptor *d, struct span name, struct error *err);
/* `d` is that of `item`: sparse or paged, and not quantized. Only its values change. */
int make_indexed(struct maker *m, const struct plan *plan, const struct item *item,
                 struct descriptor *d, struct error *err);
