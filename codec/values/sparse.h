/* Walks over the stored entries of a sparse tensor in storage order. A walk checks every rule of
 * its layout on the way, so a visitor only ever sees indices inside the shape. */
#pragma once

#include "codec/values/tensor.h"

struct visitor {
    /* `position` counts the entries from 0, and is below nnz. */
    void (*entry)(void *context, const uint64_t *index, uint64_t position);
    void *context;
};

/* Cannot see duplicates in an unsorted tensor. */
int coo_walk(const struct tensor *tensor, struct visitor visitor, struct error *err);
int csf_walk(const struct tensor *tensor, struct visitor visitor, struct error *err);

/* CSR and CSC. A line is a row of the one and a column of the other. */
int csr_check_pointers(const struct tensor *tensor, struct error *err);
/* The pointers have been checked. */
int csr_walk(const struct tensor *tensor, uint64_t first_line, uint64_t end_line,
             struct visitor visitor, struct error *err);

/* Like REQUIRE, for a rule about the element that `scan` just gave. */
#define REQUIRE_AT(scan, rule, err, ...)                                                           \
    do {                                                                                           \
        if (!(rule)) {                                                                             \
            error_set(err, EBADMSG, __VA_ARGS__);                                                  \
            scan_blame(scan, err);                                                                 \
            return -1;                                                                             \
        }                                                                                          \
    } while (0)
