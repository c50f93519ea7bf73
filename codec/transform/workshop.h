/* The one source in which all new buffers lie, in the order in which they will be written. Workers
 * on all cores compute it ahead of the writer, however large or small each buffer is. */
#pragma once

#include "codec/source/prefetch.h"
#include "codec/values/values.h"

struct workshop {
    struct block_source base;
    struct volume *input;
    struct values *values;   /* Of the input. */
    struct regions *buffers; /* It also owns the sources from which they are computed. */
};

/* Shares `input`. The caller closes `base.source`. */
int workshop_new(struct volume *input, struct workshop **out, struct error *err);
/* Each appends a buffer: a borrowed slice, or a source that it takes over, also on failure. */
int workshop_add_slice(struct workshop *shop, struct slice buffer, struct error *err);
int workshop_add_whole(struct workshop *shop, struct source *buffer, struct error *err);
