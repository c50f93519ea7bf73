/* Decodes GGUF's quantized blocks. */
#pragma once

#include "codec/format/gguf_types.h"

/* The type must have blocks and values. Both functions give the same bits. */
void gguf_decode(const struct gguf_type *type, const uint8_t *blocks, size_t count, float *out);
void gguf_decode_portable(const struct gguf_type *type, const uint8_t *blocks, size_t count,
                          float *out);
