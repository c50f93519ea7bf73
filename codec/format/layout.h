/* What differs from one memory layout to the next. Each family has a file in layouts/. */
#pragma once

#include "codec/format/descriptor.h"

struct layout {
    uint8_t tag;
    const char *name;
    uint32_t min_rank, max_rank;
    const char *roles[2]; /* Of the buffers after the first. */
    void (*fields)(struct fields *f, struct descriptor *d);
    /* May rely on the rank and the number of buffers being right. */
    int (*validate)(const struct descriptor *d, struct error *err);
};

extern const struct layout row_major_layout, column_major_layout, strided_layout, tiled_layout,
    morton_layout, hilbert_layout, coo_layout, csr_layout, csc_layout, csf_layout,
    block_paged_layout, composite_layout;

/* NULL past the last. */
const struct layout *layout_at(size_t position);
const struct layout *layout_by_name(struct span name);
/* Never NULL: private tags are "extension", the rest "unknown". */
const struct layout *layout_by_tag(uint8_t tag);
bool layout_is_known(uint8_t tag);
bool layout_is_sparse(uint8_t tag);

/* Visits the fields of the descriptor's own layout, if it has any. */
void layout_fields(struct fields *f, struct descriptor *d);
/* The buffers that the layout itself needs; quantization adds its own after them. */
unsigned layout_buffer_count(const struct descriptor *d);

/* For the layouts' validators: a buffer must hold `count` elements of `bits` each, and buffer 0
 * must hold the tensor's elements at offsets [lowest, end) from byte_offset. */
int layout_require_buffer(const struct descriptor *d, unsigned buffer, uint64_t count,
                          uint64_t bits, struct error *err);
int layout_require_elements(const struct descriptor *d, int128 lowest, int128 end,
                            struct error *err);
