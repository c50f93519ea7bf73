/* A descriptor's type and shape as short text, spelled as in its sidecar. */
#pragma once

#include "codec/base/text.h"
#include "codec/format/descriptor.h"

/* The name of its type, "extension", or the tag in hexadecimal. */
struct short_text summary_type(const struct descriptor *d);
/* Its scheme or its GGUF type, which may be marked as raw; or nothing. */
struct short_text summary_quantization(const struct descriptor *d);
/* Each appends a list such as "[2, null]". */
void summary_sizes(const uint64_t *sizes, uint32_t count, struct bytes *out);
void summary_shape(const struct descriptor *d, struct bytes *out);
