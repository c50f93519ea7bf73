/* Where cached data lives: CACHE_DIR/hurray-UID/, private to the user and shared by all of that
 * user's processes. It has a folder for each entry (entry.h), and the file `ledger` (room.h). */
#pragma once

#include "codec/base/hash.h"
#include "codec/base/io.h"
#include "codec/source/source.h"

struct cache_options {
    const char *dir; /* NULL: $XDG_CACHE_HOME, ~/.cache, or else a folder under /var. */
    uint64_t size;   /* 0: 64 GiB, or half of the free space if that is less. */
    bool offline;    /* No origin is asked, and what is not wholly cached is not shown. */
    enum {
        FETCH_ON_DEMAND,
        FETCH_IN_BACKGROUND, /* As much as fits. */
        FETCH_NOW,           /* Everything, or the source fails to open. */
    } fetch;
    const atomic_bool *distrusted; /* While it is set, bytes come from the origin. Or NULL. */
};

static inline bool cache_is_trusted(const struct cache_options *options)
{
    return !options->distrusted || !*options->distrusted;
}

/* A process has one for each folder. A full or read-only disk is no reason not to open it: the
 * descriptors are then -1, and it stores nothing. */
struct cache_folder {
    char path[PATH_MAX];
    int fd;
    int ledger; /* Holds this process's marks. */
    int probe;  /* The same file again, through which those show too. */
    uint64_t asked_limit;
    _Atomic uint64_t limit;
    _Atomic uint64_t fetched_bytes, write_failures;
    atomic_uint entries_in_use;

    pthread_mutex_t mutex; /* With the ledger's lock. */
    uint64_t added;        /* By this process, since it last counted the files. */
    _Atomic uint64_t resting_until;

    unsigned owners;
    struct map holders; /* Of the marks that are not claims. */
    struct cache_folder *next;
};

/* Creates the folder, or shares the one that the process has open. Fails unless it is private. */
int cache_folder_open(const struct cache_options *options, struct cache_folder **out,
                      struct error *err);
/* Adds an owner, and returns the folder. Each owner closes it, and the last one frees it. */
struct cache_folder *cache_folder_share(struct cache_folder *folder);
void cache_folder_close(struct cache_folder *folder);
DEFINE_AUTO(cache_folder_close)

/* Processes tell each other what they do with an entry by locks on bytes of the ledger, which end
 * with the process. Where there are no locks, each thinks that it is alone: that costs downloads,
 * and never a wrong byte. */
enum {
    MARK_IN_USE, /* It is evicted after those that are not, and is not pruned. */
    MARK_PINNED, /* It is not evicted. */
    MARK_CLAIMS, /* Plus a block's number: one process is fetching that block. */
};

/* Returns false if another process has the claim. Any other mark stays until it has been cleared as
 * often as it was set: two versions of a model may have one entry open. */
bool mark_set(struct cache_folder *folder, const char *entry, uint64_t mark);
void mark_clear(struct cache_folder *folder, const char *entry, uint64_t mark);
/* By any process, this one included. */
bool mark_is_set(const struct cache_folder *folder, const char *entry, uint64_t mark);
/* The ledger's own lock, which one process has at a time. */
bool ledger_try_lock(const struct cache_folder *folder);
void ledger_unlock(const struct cache_folder *folder);
