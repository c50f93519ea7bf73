/* Runs of bytes at a regular distance, as one source: what a shard takes of a row-major tensor. */
#pragma once

#include "codec/source/source.h"

struct spacing {
    uint64_t start, length, pitch, count;
};

/* Borrows `whole`. */
int runs_new(struct source *whole, struct spacing spacing, struct source **out, struct error *err);
