#include "codec/base/sort.h"

enum { FEW = 48, DIGITS = 256 };

static void insertion_sort(struct pair *pairs, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        struct pair moved = pairs[i];
        size_t at = i;
        for (; at && pairs[at - 1].key > moved.key; at--)
            pairs[at] = pairs[at - 1];
        pairs[at] = moved;
    }
}

/* Swaps every pair into the bucket of its digit at `shift`, and gives each bucket's end. */
static void distribute(struct pair *pairs, size_t count, int shift, size_t end[DIGITS])
{
    size_t next[DIGITS];
    for (size_t i = 0; i < count; i++)
        end[(pairs[i].key >> shift) % DIGITS]++;
    for (size_t digit = 0, start = 0; digit < DIGITS; digit++) {
        next[digit] = start;
        start = end[digit] += start;
    }
    for (size_t digit = 0; digit < DIGITS; digit++)
        while (next[digit] < end[digit]) {
            size_t at = next[digit];
            struct pair moved = pairs[at];
            size_t home = next[(moved.key >> shift) % DIGITS]++;
            pairs[at] = pairs[home];
            pairs[home] = moved;
        }
}

void sort_pairs(struct pair *pairs, size_t count)
{
    if (count <= FEW) {
        insertion_sort(pairs, count);
        return;
    }
    uint64_t differing = 0;
    bool sorted = true;
    for (size_t i = 1; i < count; i++) {
        differing |= pairs[i].key ^ pairs[0].key;
        sorted &= pairs[i - 1].key <= pairs[i].key;
    }
    if (sorted)
        return;

    int width = 64 - __builtin_clzll(differing);
    size_t end[DIGITS] = {0};
    distribute(pairs, count, width > 8 ? width - 8 : 0, end);
    for (size_t digit = 0, start = 0; digit < DIGITS; start = end[digit++])
        sort_pairs(pairs + start, end[digit] - start);
}

size_t count_up_to(const void *records, size_t count, size_t size, uint64_t key)
{
    size_t low = 0;
    while (low < count) {
        size_t middle = low + (count - low) / 2;
        if (load_le((const uint8_t *)records + middle * size, 8) <= key)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}
