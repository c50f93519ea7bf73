/* Where a writer's bytes go, in one forward pass. */
#pragma once

#include "codec/source/source.h"

struct sink {
    /* Optional: learns, before the first byte, about how many will come at most. */
    void (*expect)(struct sink *, uint64_t size);
    int (*write)(struct sink *, struct span data, struct error *);
    /* Optional: as a consumer's `take_file`. */
    ssize_t (*copy_file)(struct sink *, int fd, uint64_t offset, size_t size);
    /* Optional: marks the border between descriptors and tensor data. */
    int (*cut)(struct sink *, struct error *);
    int (*finish)(struct sink *, struct error *);
    void (*free)(struct sink *); /* For sink_free(). */
};

static inline void sink_free(struct sink *sink)
{
    sink->free(sink);
}

DEFINE_AUTO(sink_free)

/* Borrows `fd`, and the name for its errors, which may be NULL. */
int file_sink_new(int fd, const char *name, struct sink **out, struct error *err);
/* Writes seekable zstd to `destination`, which it borrows, and finishes with itself. */
int zstd_sink_new(struct sink *destination, int level, struct sink **out, struct error *err);
