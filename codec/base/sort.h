/* Sorting and searching by 64-bit keys. */
#pragma once

#include "codec/base/number.h"

struct pair {
    uint64_t key, value;
};

/* Sorts by key, in place and in linear time whatever the input. Not stable. */
void sort_pairs(struct pair *pairs, size_t count);

/* In `count` records of `size` bytes that each start with an ascending uint64_t key: how many have
 * a key of at most `key`. */
size_t count_up_to(const void *records, size_t count, size_t size, uint64_t key);
