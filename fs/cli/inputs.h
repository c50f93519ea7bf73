/* The sources that commands are given. */
#pragma once

#include "codec/writer/merge.h"
#include "net/location.h"

/* Opens any source whole, or a copy of a mounted tree, for which `named` and `witness` are as for
 * sidecars_read(). The caller closes `*out`, also on failure. */
int operand_open(const char *location, const struct location_options *options, bool named,
                 const struct witness *witness, struct volume **out, struct error *err);
/* Tells the user of a volume's advice and damage. */
void report_remarks(const char *location, const struct volume *volume);

/* Opens an input of `pack` or `put`. What is left out of it is noted, and told at the end, so that
 * a failure is one line. */
int input_open(const char *location, const struct location_options *options, enum target target,
               struct bytes *notes, struct volume **out, struct error *err);

/* Notes are lines of text. This witness appends to them, and notes_print() tells the user. */
struct witness notes_witness(struct bytes *notes);
void notes_print(const struct bytes *notes);
