/* The disk cache in front of bytes that can only be had from start to end: a zstd stream, or an
 * object from a server without ranges or versions. When a block has been evicted or damaged, they
 * are produced again, and must then be the same. */
#pragma once

#include "codec/cache/folder.h"

struct filling;

/* Begins at the first byte, perhaps again. The consumer takes the bytes. */
struct consumer filling_start(struct filling *filling);
/* Fails at once if so many bytes will not fit. */
int filling_expect(const struct filling *filling, uint64_t size, struct error *err);
/* Instead of giving all the bytes of a new copy: says how many there are. They are produced when
 * they are first read. */
void filling_defer(struct filling *filling, uint64_t size);

struct producer {
    int (*produce)(void *context, struct filling *filling, struct error *);
    int (*describe)(void *context, json_t *status, struct error *); /* Optional. */
    void (*close)(void *context);
    void *context;
    /* Optional: what was produced is wrong. Returns whether another go may give other bytes. */
    bool (*forget)(void *context);
};

/* One whose context is a source, which it takes over. */
struct producer producer_over(struct source *source,
                              int (*produce)(void *, struct filling *, struct error *));

struct copy_setup {
    const struct cache_options *options;
    struct span identity; /* See entry_open(). */
    const char *label;
    bool may_exceed; /* If it does not fit the limit, it is kept all the same. */
    bool is_checked; /* The producer fails unless the bytes match a checksum. */
};

/* Produces the bytes, unless the cache has them. Takes over the producer, also on failure. */
int copy_open(const struct copy_setup *setup, struct producer producer, struct source **out,
              struct error *err);
/* The first offset at or after this one that is not stored, or the size. */
uint64_t copy_next_missing(struct source *source, uint64_t offset);
