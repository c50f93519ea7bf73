/* A buffer seen as an array of elements. Every access is bounds-checked. Sub-byte elements come out
 * as one byte each, sign-extended if their type is signed. */
#pragma once

#include "codec/volume/volume.h"

/* The position of an element that a sparse tensor does not store. It reads as zero. */
#define ABSENT INT64_MIN

enum { NEAR_ELEMENTS = 1024 }; /* A gap of so many costs less to read than to skip. */

struct array {
    struct source *source;
    struct extent buffer;
    uint64_t origin; /* The byte at which position 0 lies. Positions may be negative. */
    const struct dtype *type;
};

/* Each borrows the volume. `type` is a tag of the specification. */
struct array array_of(const struct volume *volume, const struct item *item, unsigned buffer,
                      uint8_t type, uint64_t origin);
/* Buffer 0 of an item whose descriptor is `d`, in the type in which it is stored. */
struct array array_of_data(const struct volume *volume, const struct item *item,
                           const struct descriptor *d);
/* Fails with EBADMSG if an element lies outside the buffer. */
int array_read(const struct array *array, int64_t first, size_t count, void *out,
               struct error *err);
/* Reads the elements at `positions`, in as few reads of the source as they allow. */
int array_gather(const struct array *array, const int64_t *positions, size_t count, void *out,
                 struct error *err);

/* One element of an array of uint32 or uint64. */
int array_number(const struct array *array, uint64_t position, uint64_t *value, struct error *err);

/* Reads an array of uint32 or uint64 in order. */
struct scan {
    struct array array;
    uint64_t position; /* Of the next element. */
    size_t used, held;
    uint8_t window[32 * KIB];
};

void scan_begin(struct scan *scan, struct array array, uint64_t position);
/* Fails past the end of the buffer. */
int scan_next(struct scan *scan, uint64_t *value, struct error *err);
/* Says where the element just read lies, before an error about it. Worth -1. */
int scan_blame(const struct scan *scan, struct error *err);

/* Copies element `from` of one unpacked array to element `to` of another. */
static inline void element_copy(void *out, size_t to, const void *in, size_t from, size_t width)
{
    if (width == 4) /* The usual widths get a single move. */
        memcpy((uint8_t *)out + 4 * to, (const uint8_t *)in + 4 * from, 4);
    else if (width == 2)
        memcpy((uint8_t *)out + 2 * to, (const uint8_t *)in + 2 * from, 2);
    else if (width == 1)
        ((uint8_t *)out)[to] = ((const uint8_t *)in)[from];
    else
        memcpy((uint8_t *)out + width * to, (const uint8_t *)in + width * from, width);
}

enum { TURNED_COLUMNS = 32 }; /* So many at a time stay in the processor's cache. */

/* Turns `columns` runs of `rows` elements, which start at the `positions` in `in`, into rows of
 * `out` that start `pitch` elements apart. */
void elements_turn(void *out, size_t pitch, const void *in, const int64_t *positions,
                   size_t columns, size_t rows, size_t width);
