#pragma once

#include "codec/source/source.h"

/* Reads the local file `file`, which it borrows, past the page cache, and ahead of sequential
 * readers. Fails if the filesystem has no O_DIRECT. */
int direct_source_open(struct source *file, struct source **out, struct error *err);
