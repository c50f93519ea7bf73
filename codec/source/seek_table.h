/* The table that ends a file in zstd's seekable format. Such files may be joined end to end, and
 * their tables are then read as one. */
#pragma once

#include "codec/source/source.h"

enum {
    MAX_FRAMES = 1 << 25, /* In all tables together. */
    MAX_TABLES = 4096,    /* Each costs two reads, one after the other. */
};

struct frame {
    uint64_t start;        /* In the decompressed bytes. */
    uint64_t stored_start; /* In the file. */
    uint32_t checksum;
    bool has_checksum;
};

struct seek_table {
    struct frame *frames; /* With one more that marks the end; NULL if it is not seekable. */
    size_t count;
    uint64_t largest_frame; /* Compressed or not. */
};

/* A file is seekable if at most MAX_TABLES tables cover all of it. A table that is there but does
 * not add up is an error. The caller frees `frames`. */
int seek_table_read(struct source *file, struct seek_table *table, struct error *err);

/* Encoding: append an entry for each frame to a list, then turn the list into the table. */
void seek_table_add(struct bytes *entries, size_t stored_size, size_t size);
int seek_table_encode(struct span entries, struct bytes *out, struct error *err);
