/* What merge.c and bands.c share. */
#pragma once

#include "codec/source/blocks.h"
#include "codec/values/reach.h"

/* Merged stretches of one head that are kept in memory. */
struct bands {
    struct source source; /* Never read: it is the owner of the blocks. */
    struct blocks blocks;
    struct values *values;
    uint32_t index;
    size_t width;            /* Of an element. */
    uint64_t length;         /* Of a band, in elements. */
    _Atomic uint64_t waste;  /* Visits to members since the last band was made. */
    _Atomic uint64_t enough; /* So much waste makes another worth considering. */
};

/* What is kept for a head. */
struct merger {
    struct reach *reach;
    struct bands bands;
};

int merger_of(const struct tensor *head, struct merger **out, struct error *err);
/* Merges a range from the members that touch it, and makes no band. */
int merge_range(const struct tensor *head, uint64_t first, size_t count, void *out,
                struct error *err);
/* Adds how many members that would visit, at any depth. */
int count_visits(const struct tensor *head, uint64_t first, uint64_t count, uint64_t *visits,
                 struct error *err);

void bands_init(struct bands *bands, const struct tensor *head);
void bands_free(struct bands *bands);
