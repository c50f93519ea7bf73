/* Random access to deflate data. Nothing is inflated until it is read, and no byte is given before
 * the checksum of all has matched. */
#pragma once

#include "codec/cache/folder.h"
#include "codec/source/deflate.h"

/* `version` is that of the stored source, which it shares; it may be empty. Copies the options and
 * the label. */
int inflated_open(const struct deflated *data, const char *version, struct span label,
                  const struct cache_options *options, struct source **out, struct error *err);
