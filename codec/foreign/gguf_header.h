/* The header of a GGUF file: its metadata, and what it says of each tensor. */
#pragma once

#include "codec/source/source.h"
#include "codec/volume/kv.h"

#define GGUF_MAGIC "GGUF"

enum { GGUF_MAX_RANK = 8 }; /* ggml takes 4, but other writers do not stop there. */

struct gguf_tensor {
    struct span name;
    uint32_t type, rank;
    uint64_t shape[GGUF_MAX_RANK]; /* In row-major order. */
    uint64_t offset;               /* From the start of the data. */
};

struct gguf_header {
    bool is_big_endian;
    struct kv_list kv;
    struct bytes tensors; /* struct gguf_tensor. */
    struct arena names;
    uint64_t data_start;
};

#define AUTO_GGUF_HEADER __attribute__((cleanup(gguf_header_free)))

/* `out` starts zeroed, and needs freeing even after a failure. */
int gguf_header_read(struct source *file, struct gguf_header *out, struct error *err);
void gguf_header_free(struct gguf_header *header);
