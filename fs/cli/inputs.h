/* The inputs of `pack` and `put`. What is left out of them is noted, and told at the end, so that a
 * failure is one line. */
#pragma once

#include "codec/writer/merge.h"
#include "net/location.h"

/* Opens any source whole, or a copy of a mounted tree. */
int input_open(const char *location, const struct location_options *options, enum target target,
               struct bytes *notes, struct volume **out, struct error *err);

struct witness notes_witness(struct bytes *notes);
void notes_print(const struct bytes *notes);
