/* A server's catalog, read into its volumes and the folders around them. The volumes all share one
 * source, in which each has its own entry of the cache. */
#pragma once

#include "codec/readers/open.h"
#include "net/client/peer.h"
#include "net/wire/conventions.h"

/* What the records say, in their order. */
struct step {
    enum record_type type; /* A volume, or the start or end of a folder. */
    struct span name;
    struct volume *volume; /* NULL for one that is left out. */
};

struct catalog {
    struct read_rules rules;
    bool offline;
    const struct peer *peer;
    struct source *ranges;
    struct source *source; /* Those, through the cache. */
    struct bytes steps;

    /* Of the latest volume, until another record ends it. */
    struct builder *builder;
    uint32_t numbered; /* Its items and attachments. */
    uint64_t start;    /* In the source. */
    struct span generation;
    struct bytes label;
    struct bytes identity; /* The records that tell of its bytes. */
    bool has_attachments;
};

#define AUTO_CATALOG __attribute__((cleanup(catalog_free)))

/* Takes over `*peer` if it gets that far. The steps' names point into `records`. */
int catalog_read(struct peer **peer, struct span records, const struct open_options *options,
                 struct catalog *out, struct error *err);
void catalog_free(struct catalog *catalog);

/* Takes over the step's volume, also on failure. */
int steps_add(struct bytes *steps, struct step step, struct error *err);
void steps_free(struct bytes *steps);
