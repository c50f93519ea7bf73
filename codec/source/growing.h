/* A local file that someone is still appending to. Nothing tells appending from starting again, so
 * each block is hashed as it arrives, and a read gives the bytes with that hash, or ESTALE. */
#pragma once

#include "codec/source/source.h"

/* Takes over `fd`, also on failure. The source is empty until it catches up. */
int growing_source_adopt(int fd, struct source **out, struct error *err);
/* Takes in what was appended. Fails if the file has shrunk, or no longer starts and ends as it did.
 * Call it from one thread at a time. */
int growing_source_catch_up(struct source *source, struct error *err);
