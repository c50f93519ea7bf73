/* Where a server keeps what it is sent: a directory with a file, KEY.hry, for each key. That is a
 * stream with one item, or a container. Safe between threads. */
#pragma once

#include "codec/base/output.h"
#include "codec/base/wait.h"

struct store {
    char path[PATH_MAX];
    uint64_t limit;
    _Atomic uint64_t changes;

    pthread_mutex_t mutex;
    uint64_t
        filed; /* Used by its files, unless someone else has changed those since `counted_at`. */
    uint64_t promised; /* To drafts. */
    uint64_t counted_at;
};

/* Creates the directory if there is none. */
int store_open(const char *path, uint64_t limit, struct store **out, struct error *err);
/* The name of the file for a key. Fails with EPERM if it cannot be stored. */
int store_file_of(struct span key, char name[PATH_MAX], struct error *err);
/* The key of a file in the store, decoded into `room`; empty for any other file. */
struct span store_key_of(const char *file_name, uint8_t *room);
/* The bytes that its files and uploads take. */
uint64_t store_used(struct store *store);
/* Durably. ENOENT if nothing has this key. */
int store_remove(struct store *store, struct span key, struct error *err);

/* A file on its way in. It is invisible until it is published. */
struct store_draft {
    struct store *store;
    struct output output;
    uint64_t reserved;
};

/* Fails with EPERM if the key cannot be stored. */
int store_draft_open(struct store *store, struct span key, struct store_draft *out,
                     struct error *err);
/* Makes room for it to have `size` bytes. EDQUOT if the store would be over its limit. */
int store_draft_reserve(struct store_draft *draft, uint64_t size, struct error *err);
/* Within the size that was reserved. ENOSPC if the disk is full. */
int store_draft_write(struct store_draft *draft, struct span data, uint64_t offset,
                      struct error *err);
/* Atomically and durably. */
int store_draft_publish(struct store_draft *draft, struct error *err);
/* Discards it, unless it was published. Call it also if opening failed. */
void store_draft_close(struct store_draft *draft);
