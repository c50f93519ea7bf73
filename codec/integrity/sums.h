/* The checksums of blocks. A buffer is cut into blocks of one size from its own start, and the last
 * may be short. So reading a tensor never takes a byte of another. */
#pragma once

#include "codec/base/bytes.h"

enum { SUM_SIZE = 4, SMALLEST_BLOCK_BITS = 16, LARGEST_BLOCK_BITS = 20 };

/* Those of one buffer, or of an item's buffers in order. */
struct block_sums {
    unsigned block_bits;
    struct span list;
};

/* XXH3-64. A block's checksum is its low half, without a seed. */
uint64_t sum_of(uint64_t seed, struct span data);

static inline uint64_t block_count(uint64_t size, unsigned block_bits)
{
    return divide_up(size, (uint64_t)1 << block_bits);
}

/* Sums up buffers that come in pieces of any size. */
struct summer;

/* Appends the checksums to `list`, which it borrows. */
int summer_new(unsigned block_bits, struct bytes *list, struct summer **out, struct error *err);
void summer_free(struct summer *summer);
DEFINE_AUTO(summer_free)
/* Takes the next bytes of a buffer. A lack of memory shows in the list. */
void summer_add(struct summer *summer, struct span piece);
/* Sums up its last, short block, and starts the next buffer. */
void summer_end_buffer(struct summer *summer);
