/* Reads local files past the page cache, and ahead of sequential readers. All files share one
 * budget of memory and workers. */
#pragma once

#include "codec/source/source.h"

struct direct;

int direct_new(struct direct **out, struct error *err);
void direct_free(struct direct *direct);

/* Gives a source with the bytes of `file`. It belongs to `direct`, and is the same every time.
 * Fails if `file` is not an open local file, or its filesystem has no O_DIRECT. */
int direct_source(struct direct *direct, struct source *file, struct source **out,
                  struct error *err);
/* Lets go of the files that nobody else has. */
void direct_prune(struct direct *direct);
