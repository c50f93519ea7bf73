/* Where a writer's bytes go, in one forward pass: a file descriptor, or seekable zstd before one.
 */
#pragma once

#include "codec/source/source.h"

struct sink {
    int (*write)(struct sink *, struct span data, struct error *);
    /* Optional: as a consumer's `take_file`. */
    ssize_t (*copy_file)(struct sink *, int fd, uint64_t offset, size_t size);
    /* Optional: marks the border between descriptors and tensor data. */
    int (*cut)(struct sink *, struct error *);
    int (*finish)(struct sink *, struct error *);
    void (*free)(struct sink *);
};

static inline void sink_free(struct sink *sink)
{
    sink->free(sink);
}

DEFINE_AUTO(sink_free)

/* Both borrow `fd`. */
int file_sink_new(int fd, struct sink **out, struct error *err);
int zstd_sink_new(int fd, int level, struct sink **out, struct error *err);
