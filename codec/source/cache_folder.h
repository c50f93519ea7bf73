/* Where cached data lives: CACHE_DIR/hurray-UID/, private to the user, with a folder for each
 * version of each source. A folder is locked while in use; idle ones make room for it. */
#pragma once

#include "codec/base/io.h"
#include "codec/source/blocks.h"

struct cache_options {
    const char *dir; /* NULL: $XDG_CACHE_HOME, ~/.cache, or else a folder under /var. */
    uint64_t size;   /* 0: 64 GiB, or half of the free space if that is less. */
    bool preload;
};

struct cache_folder {
    char root[PATH_MAX], path[PATH_MAX];
    int fd; /* Holds the lock. */
    uint64_t limit;
    pthread_mutex_t mutex;
    uint64_t idle_bytes; /* In the folders that nobody used, when last counted. */
};

void cache_folder_close(struct cache_folder *folder);
DEFINE_AUTO(cache_folder_close)

/* `identity` names one version of one source. If its folder is in use, a second one is made. */
int cache_folder_open(const struct cache_options *options, struct span identity,
                      struct cache_folder **out, struct error *err);
/* Removes idle folders, least recently used first, until `own_bytes` fit the limit beside them. */
void cache_folder_make_room(struct cache_folder *folder, uint64_t own_bytes);

/* Adds "cache" to status.json. */
int cache_describe_folder(const struct cache_folder *folder, struct block_counts counts,
                          uint64_t write_failures, json_t *status, struct error *err);

/* A file without a name among the folders, for data that no later mount could trust. */
int cache_open_spool(const struct cache_options *options, int *fd, uint64_t *limit,
                     struct error *err);
/* Fails with ENOSPC and advice if `size` is over `limit`. */
int cache_check_limit(uint64_t size, uint64_t limit, struct error *err);
