/* A tensor under inspection, and the reading of its logical values. */
#pragma once

#include "codec/inspect/elements.h"
#include "codec/values/array.h"
#include "codec/values/values.h"

/* A volume under inspection. */
struct collection {
    struct volume *volume;
    struct values *values;
    atomic_bool failed;
    struct error fault; /* If it has failed: the first thing of it that could not be read. */
};

void collection_free(struct collection *collection);

enum order {
    ORDER_ROWS,    /* Row-major. */
    ORDER_COLUMNS, /* Column-major, which is how it is stored. */
    ORDER_ENTRIES, /* Only what a sparse tensor stores. The rest is zeros. */
};

struct specimen {
    struct collection *collection;
    uint32_t index;
    struct logical logical;
    enum order order;
    uint64_t count;          /* Of elements in that order; 0 if it has no values. */
    struct regions *regions; /* For ORDER_ROWS. */
    struct array stored;     /* For the others. */
};

#define AUTO_SPECIMEN __attribute__((cleanup(specimen_free)))

/* Starts in ORDER_ROWS. It has no values if `logical.type` is NULL. Free it also on failure. */
int specimen_open(struct collection *collection, uint32_t index, struct specimen *out,
                  struct error *err);
void specimen_free(struct specimen *specimen);

/* Each changes to that order if the tensor is stored in it. */
int specimen_try_columns(struct specimen *specimen, struct error *err);
int specimen_try_entries(struct specimen *specimen, struct error *err);
/* The bytes that are stored for it. */
uint64_t specimen_size(const struct specimen *specimen);
/* Whether it has too many values to go through, and next to no bytes behind them. */
bool specimen_is_vast(const struct specimen *specimen);

/* Reads a range of its order, in its logical type. Safe on many threads. */
int specimen_read(const struct specimen *specimen, uint64_t first, size_t count,
                  struct elements *out, struct error *err);
/* The same into the caller's memory, which is aligned for that type. */
int specimen_read_into(const struct specimen *specimen, uint64_t first, size_t count, void *out,
                       struct error *err);
/* Where an element of its order stands in row-major order; NOT_SET for an entry. */
uint64_t specimen_position(const struct specimen *specimen, uint64_t number);
/* Names the tensor in the error, and notes that as the collection's fault. Worth -1. */
int specimen_blame(const struct specimen *specimen, struct error *err);
