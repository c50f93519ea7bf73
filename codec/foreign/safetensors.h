/* The safetensors format: the length of a JSON header, the header, and data without gaps. */
#pragma once

#include "codec/foreign/foreign.h"

#define SAFETENSORS_METADATA "__metadata__"

/* Each call may fail, which ends the reading. */
struct safetensors_visitor {
    int (*tensor)(void *context, struct span name, const struct foreign_tensor *, struct error *);
    int (*metadata)(void *context, struct span key, struct span value, struct error *);
    void *context;
};

/* Visits the tensors in the order of their data. */
int safetensors_read(struct source *file, const struct safetensors_visitor *visitor,
                     struct error *err);

/* A header is built a piece at a time, so that a million tensors need no million JSON objects.
 * `metadata` is an object of strings. `end` pads it to a multiple of `alignment`. */
int safetensors_begin_header(const json_t *metadata, struct bytes *out, struct error *err);
int safetensors_add_entry(struct span name, const struct foreign_tensor *tensor, struct bytes *out,
                          struct error *err);
int safetensors_end_header(size_t alignment, struct bytes *out, struct error *err);
