/* The table that ends a file in zstd's seekable format. */
#pragma once

#include "codec/source/source.h"

enum { MAX_FRAMES = 1 << 25 };

struct frame {
    uint64_t start;        /* In the decompressed bytes. */
    uint64_t stored_start; /* In the file. */
    uint32_t checksum;
};

struct seek_table {
    struct frame *frames; /* With one more that marks the end; NULL if the file has no table. */
    size_t count;
    bool has_checksums;
    uint64_t largest_frame; /* Compressed or not. */
};

/* A table that is there but does not add up is an error. The caller frees `frames`, even then. */
int seek_table_read(struct source *file, struct seek_table *table, struct error *err);

/* Encoding: append an entry for each frame to a list, then turn the list into the table. */
void seek_table_add(struct bytes *entries, size_t stored_size, size_t size);
int seek_table_encode(struct span entries, struct bytes *out, struct error *err);
