/* Uses everything that a catalog offers, as a mount and `verify` would. */
#pragma once

#include "codec/catalog/builder.h"
#include "codec/source/regions.h"

/* A source with a copy of these bytes. */
int memory_source(struct span bytes, struct source **out, struct error *err);
/* Reads a stream or a container from memory. */
int catalog_from_memory(struct span bytes, struct read_rules rules, struct catalog **out,
                        struct error *err);

/* Walks the tree and both views, reading the start and the end of every file into `digest`. Goes on
 * after a failure, and reports the last. Aborts if the tree contradicts itself. */
int exercise_catalog(struct catalog *catalog, uint32_t *digest, struct error *err);
