/* Notes of what addresses last held, with which they can be opened without their origins. */
#pragma once

#include "codec/cache/folder.h"

/* Failing to write one is no error, unless the cache is being filled to be used later. */
int offline_remember(const struct cache_options *options, struct span address, struct span note,
                     struct error *err);
/* Appends the note to `out`. */
int offline_recall(const struct cache_options *options, struct span address, struct bytes *out,
                   struct error *err);

/* Each is worth -1. The first is ENODATA, for what cannot be had offline; the second is for what
 * cannot be kept for that. */
int fail_not_cached(struct error *err);
int fail_not_lasting(struct error *err);
