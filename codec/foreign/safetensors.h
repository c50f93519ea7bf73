/* The safetensors format: the length of a JSON header, the header, and data without gaps. */
#pragma once

#include "codec/foreign/foreign.h"

#define SAFETENSORS_SUFFIX ".safetensors"
#define SAFETENSORS_MODEL "model" SAFETENSORS_SUFFIX
#define SAFETENSORS_METADATA "__metadata__"

/* A header is built a piece at a time, so that a million tensors need no million JSON objects.
 * `metadata` is an object of strings. `end` pads it to a multiple of `alignment`. */
int safetensors_begin_header(const json_t *metadata, struct bytes *out, struct error *err);
int safetensors_add_entry(struct span name, const struct foreign_tensor *tensor, struct bytes *out,
                          struct error *err);
int safetensors_end_header(size_t alignment, struct bytes *out, struct error *err);
