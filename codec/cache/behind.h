/* Writes blocks to the cache behind their readers, from the memory that those read. */
#pragma once

#include "codec/cache/entry.h"
#include "codec/source/blocks.h"

/* The writes of one source. Zero it. */
struct writes {
    size_t pending;
    struct error failure; /* The first; its code is 0 if there was none. */
};

/* Pins the block until it is written at `offset` in the entry, and then ends the claim on it. */
void write_behind(struct writes *writes, struct cache_entry *entry, struct block *block,
                  uint64_t offset);
/* Before fetching more: waits while the disk is too far behind. */
int writes_catch_up(struct error *err);
/* Waits until the block at this offset is no longer on its way to the entry. */
void write_await(const struct cache_entry *entry, uint64_t offset);
/* Waits for all of them, after which `failure` may be read. */
void writes_finish(struct writes *writes);

/* An entry_write() that nobody depends on. After a failure the cache is left alone for a while. */
int write_if_possible(struct cache_entry *entry, uint8_t *const *parts, size_t size,
                      uint64_t offset, struct error *err);
