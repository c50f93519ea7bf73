/* `pack --dtype`, `--quantize` and `--shard`: a volume whose new buffers are computed from the
 * logical values of another as they are read. */
#pragma once

#include "codec/transform/choice.h"
#include "codec/transform/outcome.h"

/* The caller sets `recipe` and the globs of `choice`, and zeroes the rest. */
struct transform {
    struct recipe recipe;
    struct choice choice;
    struct outcome outcome;
};

#define AUTO_TRANSFORM __attribute__((cleanup(transform_free)))

/* Reads no tensor data. `transform` must outlive the result. Appends lines to `notes`. */
int volume_transform(struct volume *input, struct transform *transform, struct bytes *notes,
                     struct volume **out, struct error *err);
void transform_free(struct transform *transform);
