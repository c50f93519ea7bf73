/* The conversions that foreign data can need, done as it is read. */
#pragma once

#include "codec/source/source.h"

struct conversion {
    size_t width;    /* Of a number. */
    bool swaps;      /* Its bytes are reversed. */
    bool negates[2]; /* Then its top bit is flipped: at even positions, and at odd ones. */
};

/* Each shares the source of `input`. */
int packed_bools_open(struct slice input, struct source **out, struct error *err);
int numbers_converted_open(struct slice input, struct conversion conversion, struct source **out,
                           struct error *err);
