/* Keeps a cache within its limit, for all processes together, and leaves its disk room. The ledger
 * holds the bytes in use, and files grow only under its lock. That figure is a shortcut: before
 * anything is evicted, and now and then besides, the files are counted. */
#pragma once

#include "codec/cache/folder.h"

/* The ledger, locked. The holder keeps `used` true. */
struct ledger {
    struct cache_folder *folder;
    uint64_t used;
};

#define AUTO_LEDGER __attribute__((cleanup(ledger_close)))

/* Waits for the lock, for ten seconds at most. `out` starts zeroed, and needs closing even after a
 * failure. */
int ledger_open(struct cache_folder *folder, struct ledger *out, struct error *err);
void ledger_close(struct ledger *ledger);
/* Evicts until `size` more bytes fit, and enters them; or fails with ENOSPC. With `may_exceed`,
 * only the disk is a reason to fail. */
int ledger_charge(struct ledger *ledger, uint64_t size, bool may_exceed, struct error *err);
/* Removes every entry that is not in use, and gives the bytes that this freed. */
int ledger_prune(struct ledger *ledger, uint64_t *freed, struct error *err);

/* The default is worked out when it is first needed. */
uint64_t cache_limit(struct cache_folder *folder);
/* The share of the limit by which room is made and counted. A larger write may find none. */
uint64_t cache_step(struct cache_folder *folder);
/* Fails with ENOSPC and advice if `size` is over `limit`. */
int cache_check_limit(uint64_t size, uint64_t limit, struct error *err);
/* The same if it would not fit the cache or its disk, even with all else evicted. */
int cache_check_room(struct cache_folder *folder, uint64_t size, struct error *err);
/* Adds "cache" to status.json. */
int cache_describe(struct cache_folder *folder, json_t *status, struct error *err);

/* A file without a name beside the entries, for a stream that cannot be read again. */
int cache_open_spool(const struct cache_options *options, int *fd, uint64_t *limit,
                     struct error *err);
