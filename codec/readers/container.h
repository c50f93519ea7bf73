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
