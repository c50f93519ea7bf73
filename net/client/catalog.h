/* A server's catalog, read into its volumes and the folders around them. The volumes all share one
 * source, in which each has its own entry of the cache. */
#pragma once

#include "codec/readers/open.h"
#include "net/client/lease.h"
#include "net/wire/conventions.h"

/* What the records say, in their order. */
struct step {
    enum record_type type; /* A volume, or the start or end of a folder. */
    struct span name;
    /* NULL for one that is left out. A folder has one if an earlier catalog had the same, and then
     * no further steps. */
    struct volume *volume;
    uint64_t hash; /* Of all of a folder's records. */
};

struct catalog {
    const struct open_options *options;
    struct lease *lease;
    struct short_text version;
    struct source *ranges;
    struct source *source; /* Those, through the cache. */
    struct bytes steps;
    unsigned depth;          /* Of folders. */
    struct table held;       /* Hashes of the generations that the server keeps. */
    struct table known;      /* By their hashes, the numbers of */
    struct bytes known_list; /* struct volume *: the folders of the earlier catalog. */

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

/* `before` is the volume of an earlier catalog, or NULL. The steps' names point into `records`. */
int catalog_read(struct lease *lease, struct span records, const struct open_options *options,
                 const struct volume *before, struct catalog *out, struct error *err);
void catalog_free(struct catalog *catalog);

/* Takes over the step's volume, also on failure. */
int steps_add(struct bytes *steps, struct step step, struct error *err);
void steps_free(struct bytes *steps);
