/* Goes through what is served and stored, and writes its catalog. That has every source or says why
 * it does not, or else the walk fails. */
#pragma once

#include "net/server/catalog.h"
#include "net/server/library.h"

struct walk {
    struct visit *visit;
    struct catalog_writer *out;

    /* Volumes are held as they are met, until they have so many files. */
    size_t most_held, held_files;
    struct holding *holding;
    struct bytes *held; /* struct offer *, of the holding. */

    bool has_found; /* Anything that has items. */
};

/* `path` is empty for everything. Fails with EPERM for one that is absent or out of reach. */
int walk_run(struct walk *walk, struct span path, struct error *err);
/* Walks until it finds a source, or is told to stop. */
bool walk_finds_nothing(struct library *library, atomic_bool *stopping);
