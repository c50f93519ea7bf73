/* GGUF's tensor types. The quantized ones keep their scales inside each block, which none of
 * Hurray's schemes can say. Such a tensor is float32 in an extension layout of ours. */
#pragma once

#include "codec/format/descriptor.h"

#define GGUF_LAYOUT_ID 0x46554747 /* "GGUF" */

enum {
    GGUF_Q4_0 = 2,
    GGUF_Q4_1,
    GGUF_Q5_0 = 6,
    GGUF_Q5_1,
    GGUF_Q8_0,
    GGUF_Q2_K = 10,
    GGUF_Q3_K,
    GGUF_Q4_K,
    GGUF_Q5_K,
    GGUF_Q6_K,
    GGUF_MXFP4 = 39,
};

enum { GGUF_LARGEST_BLOCK = 256 }; /* Elements. */

struct gguf_type {
    uint32_t id;
    char name[16];
    uint32_t block_elements, block_size; /* 0 for a type that we do not know. */
    const char *plain;                   /* Hurray's name for it, or NULL if it has blocks. */
    bool has_values;
};

/* One that we do not know is named by its number. */
struct gguf_type gguf_type_by_id(uint32_t id);
/* Gives false if GGUF has no such plain type. */
bool gguf_type_of_plain(const struct dtype *plain, struct gguf_type *out);

/* The layout's extension data. */
struct gguf_layout {
    uint32_t type, is_big_endian;
};

/* Gives a descriptor that layout. It borrows `layout`. */
void gguf_layout_set(struct descriptor *d, const struct gguf_layout *layout);
/* Whether a descriptor has it. The type then has values only if its buffer holds them. */
bool gguf_layout_of(const struct descriptor *d, struct gguf_type *out);
