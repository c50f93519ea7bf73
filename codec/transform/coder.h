/* A buffer that is computed from an array of elements, for any range and on any thread. */
#pragma once

#include "codec/values/array.h"

#define CURE "leave the tensor as it is with --except"

/* The elements that are computed at a time. They stay in the processor's cache. */
enum { CODER_PIECE = 32 * 1024 };

struct piece {
    uint64_t first; /* Counted in the elements that the buffer stands for, padding included. */
    size_t count;
    bool is_repeated; /* Its start lies before the range, so another read has it too. */
    void *raw;        /* Room for `count` elements of any type, */
    float *floats;    /* and for as many floats. */
    uint8_t *out;     /* For the result: a byte for each sub-byte element. */
};

struct input {
    struct array array;
    const struct dtype *type;    /* The array's is uint8 if it has sub-byte elements unpacked. */
    const struct volume *volume; /* Which tensor they are of, for messages. */
    uint32_t item;
};

struct coder {
    struct source source;
    struct input input;
    uint64_t count;  /* Of the elements that the buffer stands for, */
    size_t per_code; /* of which so many give one of its own, */
    unsigned bits;   /* which is this wide. */
    size_t granule;  /* The fewest that can be computed alone. They fill whole bytes. */
    int (*compute)(struct coder *, const struct piece *, struct error *);
};

/* The `read` of its source. */
int coder_read(struct source *source, void *out, size_t size, uint64_t offset, struct error *err);

/* Reads elements of the input as floats. `positions` is NULL if they lie in order from `first`. */
int coder_read_floats(const struct coder *coder, const struct piece *piece,
                      const int64_t *positions, struct error *err);
/* The value of one of the elements that it has read. */
double coder_value(const struct coder *coder, const struct piece *piece, size_t at);

/* `count` elements of the input as `type`, which is its own unless both are floats. A value that
 * the type cannot hold is an error. */
int cast_new(struct input input, uint64_t count, const struct dtype *type, struct source **out,
             struct error *err);
