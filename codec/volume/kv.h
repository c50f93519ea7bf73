/* The KV section of a container. */
#pragma once

#include "codec/base/bytes.h"

#define MAX_KV_SIZE (256 * MIB)
/* A key with this prefix and a byte value is an attached file. */
#define KV_FILE_PREFIX "file:"

enum kv_type { KV_STRING = 1, KV_INT64, KV_UINT64, KV_FLOAT64, KV_BOOL, KV_BYTES, KV_ARRAY };

struct kv_entry {
    struct span key;
    uint8_t type; /* Of the value, or of an array's elements. */
    bool is_array;
    uint32_t count;      /* 1 unless it is an array. */
    struct span values;  /* For kv_take_value(). */
    struct span encoded; /* All after the key. */
};

int kv_validate(struct span section, struct error *err);

/* Iteration over a valid section, which may be empty. */
struct cursor kv_begin(struct span section);
bool kv_next(struct cursor *entries, struct kv_entry *entry);
/* The bytes of the next value, without its length. */
struct span kv_take_value(struct cursor *values, uint8_t type);
/* The content of an entry that is one string or one byte string. */
struct span kv_content(const struct kv_entry *entry);
