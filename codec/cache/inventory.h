/* What is in a cache folder now, found by looking at every file. */
#pragma once

#include "codec/cache/folder.h"

/* A lasting entry's name is a fingerprint. Anything else is litter unless it is in use: a temporary
 * entry whose process has died, or a folder of an older layout. */
struct holding {
    const char *name;
    uint64_t bytes;
    int64_t last_used; /* Microseconds since 1970. */
    size_t chunk_count;
    bool in_use, pinned, litter;
};

struct chunk {
    size_t holding;
    uint64_t number, bytes;
    int64_t last_used;
};

struct inventory {
    struct listing names;
    struct bytes holdings, chunks;
    uint64_t bytes; /* As du(1) counts them. */
};

#define AUTO_INVENTORY __attribute__((cleanup(inventory_free)))

/* `out` starts zeroed, and needs freeing even after a failure. Its figures hold only while the
 * ledger is locked. */
int inventory_take(const struct cache_folder *folder, struct inventory *out, struct error *err);
void inventory_free(struct inventory *inventory);

/* Removes an entry's folder with all that is in it. Returns the bytes that it took. */
uint64_t holding_remove(const struct cache_folder *folder, const char *name);
