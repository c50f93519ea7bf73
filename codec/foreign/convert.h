/* The two conversions that foreign data can need, done as it is read. */
#pragma once

#include "codec/source/source.h"

/* Each shares the source of `input`. */
int packed_bools_open(struct slice input, struct source **out, struct error *err);
int swapped_bytes_open(struct slice input, size_t width, struct source **out, struct error *err);
