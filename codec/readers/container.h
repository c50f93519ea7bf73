/* The HRRYFILE container: a header, tensors, a KV section, an index and a trailer. */
#pragma once

#include "codec/volume/builder.h"

#define CONTAINER_MAGIC "HRRYFILE"
#define MAX_INDEX_SIZE GIB

enum {
    CONTAINER_HEADER_SIZE = 64,
    CONTAINER_TRAILER_SIZE = 40,
    CONTAINER_MIN_ALIGNMENT = 4096,
    CONTAINER_MAX_ALIGNMENT = 2 << 20,
    DESCRIPTOR_ALIGNMENT = 8,
};

enum { CONTAINER_HAS_KV = 1 << 0, CONTAINER_SORTED = 1 << 1, CONTAINER_HAS_CRC = 1 << 2 };

struct __attribute__((packed)) container_header {
    char magic[8];
    uint8_t major, minor, reserved[2];
    uint32_t flags;
    uint32_t data_alignment;
    uint64_t first_descriptor;
    uint64_t item_count; /* Only a hint: the index decides. */
    uint8_t padding[28];
};

struct __attribute__((packed)) container_trailer {
    uint64_t index_offset, index_size;
    uint64_t kv_offset;
    uint32_t kv_size;
    uint32_t index_crc;
    uint32_t reserved;
    char magic[4];
};

/* What follows each name in the index. */
struct __attribute__((packed)) index_entry {
    uint64_t descriptor_offset;
    uint32_t descriptor_size;
    uint64_t data_offset;
    uint64_t data_size; /* Never read: the buffer table says the same, and writers differ on it. */
    uint32_t flags;
};

_Static_assert(sizeof(struct container_header) == CONTAINER_HEADER_SIZE &&
                   sizeof(struct container_trailer) == CONTAINER_TRAILER_SIZE &&
                   sizeof(struct index_entry) == 32,
               "these are as the specification lays them out");
