/* The listings of a depot's folders. Each is fetched once, or recalled from the cache when offline,
 * and then never changes. Safe to use from many threads. */
#pragma once

#include "net/place/depot.h"

struct manifests {
    struct depot *depot; /* Both are borrowed. */
    const struct cache_options *cache;
    bool wants_deep; /* Set it once the folders below those that are listed will be wanted too. */

    pthread_mutex_t mutex;
    uint64_t seed;
    struct map by_scope;
};

void manifests_init(struct manifests *all, struct depot *depot, const struct cache_options *cache);
void manifests_free(struct manifests *all);
/* The entries last as long as `all` does. */
int manifests_get(struct manifests *all, const char *folder, struct manifest_range *out,
                  struct error *err);
