/* A tensor descriptor, decoded. */
#pragma once

#include "codec/format/dtype.h"
#include "codec/format/fields.h"

#define DESCRIPTOR_MAGIC "HRRY"
#define DYNAMIC_DIMENSION UINT64_MAX
#define NO_BUFFER UINT32_MAX

enum {
    MAX_RANK = 64,
    MAX_BUFFERS = 255,
    MAX_TILE_LEVELS = 8,
    MAX_DESCRIPTOR_SIZE = 1 << 20,
    DESCRIPTOR_PREFIX_SIZE = 10, /* Enough to know the whole size. */
    HANDLE_SIZE = 16,
    MIN_ALIGNMENT = 64,
};

enum {
    HAS_QUANTIZATION = 1 << 0,
    HAS_SHARD = 1 << 1,
    HAS_EXTENSION_TYPE = 1 << 2,
    HAS_STATISTICS = 1 << 3,
    HAS_MEMBER_ROLE = 1 << 4,
};

enum {
    LAYOUT_ROW_MAJOR = 1,
    LAYOUT_COLUMN_MAJOR,
    LAYOUT_STRIDED,
    LAYOUT_TILED,
    LAYOUT_MORTON,
    LAYOUT_COO,
    LAYOUT_CSR,
    LAYOUT_CSC,
    LAYOUT_CSF,
    LAYOUT_BLOCK_PAGED,
    LAYOUT_COMPOSITE,
    LAYOUT_HILBERT = 0x40,
    LAYOUT_EXTENSION = 0xF0, /* The first of the private tags. */
};

enum { RULE_PARTITION = 1, RULE_OVERLAY, RULE_GROUP };
enum { COMBINE_NONE, COMBINE_REPLACE, COMBINE_ADD };
enum { ROLE_CORRECTION, ROLE_BASE };
enum { SCHEME_PER_TENSOR = 1, SCHEME_PER_CHANNEL, SCHEME_PER_BLOCK, SCHEME_NF4, SCHEME_MXFP };

struct handle {
    uint64_t size;
    uint32_t alignment;
    uint8_t device, sync_mode, memory_class;
};

struct tile_level {
    uint64_t shape[MAX_RANK];
    int64_t outer_strides[MAX_RANK];
    uint8_t outer, inner;
};

struct quantization {
    uint8_t scheme, version, symmetric, scale_type;
    uint32_t axis, block_size, scale_buffer, zero_point_buffer;
    float scale;
    int32_t zero_point;
    struct span padding;
};

struct statistics {
    uint32_t computed; /* A mask: see statistics_fields. */
    uint64_t nnz;
    double sparsity_ratio, min, max, abs_max, mean, stddev;
    uint8_t nm_n, nm_m, has_nan, has_inf;
};

struct extension_type {
    uint32_t bit_width, exponent_bias;
    uint8_t packing_factor, is_float, is_signed, sign_bits, exponent_bits, mantissa_bits;
    uint8_t has_nan, has_inf;
};

/* Spans point into the bytes that were decoded. Arrays hold `rank` (or `buffer_count`) values and
 * are uninitialised past them, so that decoding a million descriptors stays cheap. */
struct descriptor {
    uint8_t major, minor, type, layout;
    uint32_t flags, rank;
    uint64_t byte_offset;
    uint8_t buffer_count, member_role;
    uint32_t table_offset; /* Of the first handle, in the encoding. */
    const char *flaw;      /* A field that decoding found broken but could step over. */
    struct span trailing;  /* What a newer minor version added. */
    struct quantization quantization;
    struct statistics statistics;
    struct extension_type extension_type;

    uint64_t nnz;      /* Sparse layouts. */
    uint8_t is_sorted; /* COO. */
    uint32_t tile_levels;
    struct {
        uint32_t order, rank;
    } hilbert;
    struct {
        uint64_t num_pages;
        uint32_t page_size, axis, num_seqs, layer_index;
        uint8_t kv_role, wide_indices;
    } paged;
    struct {
        uint8_t rule, combine;
        uint32_t member_count;
    } composite;
    struct {
        uint64_t id;
        struct span data;
    } extension;

    uint64_t shape[MAX_RANK];
    uint64_t parent_shape[MAX_RANK], shard_offset[MAX_RANK];
    int64_t strides[MAX_RANK]; /* Of a strided layout, or within the innermost tile. */
    uint32_t morton_bits[MAX_RANK], mode_order[MAX_RANK];
    struct handle buffers[MAX_BUFFERS];
    struct tile_level tiles[MAX_TILE_LEVELS];
};

/* Starts a version 1.0 descriptor without buffers. `shape` may be NULL, to fill it in later. */
void descriptor_init(struct descriptor *d, uint8_t type, uint8_t layout, uint32_t rank,
                     const uint64_t *shape);
/* Appends a buffer in ordinary host memory. */
void descriptor_add_buffer(struct descriptor *d, uint64_t size);

/* The size of the descriptor that `prefix` starts. */
int descriptor_measure(struct span prefix, size_t *size, struct error *err);
/* Frames `wire`, which is exactly one descriptor. Success means that the buffer table was found;
 * whether the tensor makes sense is for descriptor_validate(). */
int descriptor_decode(struct span wire, struct descriptor *d, struct error *err);
/* Appends the encoding. */
int descriptor_encode(const struct descriptor *d, struct bytes *out, struct error *err);
/* Checks every rule that needs no buffer and no other descriptor. */
int descriptor_validate(const struct descriptor *d, struct error *err);

/* Whether some axis has no length yet. */
bool descriptor_is_dynamic(const struct descriptor *d);
/* Saturates. */
uint64_t descriptor_elements(const struct descriptor *d);
uint64_t descriptor_data_size(const struct descriptor *d);
/* NULL for a type that we do not know. An extension is ours only if its section says the same. */
const struct dtype *descriptor_type(const struct descriptor *d);
void descriptor_set_type(struct descriptor *d, const struct dtype *type);
/* 0 for a type that we do not know. */
uint64_t descriptor_element_bits(const struct descriptor *d);

/* A buffer's role, which is also its file extension. */
struct role {
    char text[16];
};

/* Such as "bin", "scales" or "pos1"; "buf3" if it has no meaning that we know. */
struct role descriptor_role(const struct descriptor *d, unsigned buffer);
/* Whether some buffer of some tensor can have this role. */
bool role_exists(struct span text);
