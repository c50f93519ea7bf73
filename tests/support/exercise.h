/* Uses everything that a volume offers, as a mount and `verify` would. */
#pragma once

#include "codec/source/regions.h"
#include "codec/volume/builder.h"

/* A source with a copy of these bytes. */
int memory_source(struct span bytes, struct source **out, struct error *err);
/* Reads a stream or a container from memory. */
int volume_from_memory(struct span bytes, struct read_rules rules, struct volume **out,
                       struct error *err);

/* Walks the tree and both views, reading the start and the end of every file into `digest`. Goes on
 * after a failure, and reports the last. Aborts if the tree contradicts itself. */
int exercise_volume(struct volume *volume, uint32_t *digest, struct error *err);
