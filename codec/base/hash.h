/* Checksums, hashes, and a table of values by hash. */
#pragma once

#include "codec/base/text.h"

/* `crc` is 0, or the result for the bytes before these. */
uint32_t crc32c(uint32_t crc, struct span data);
/* The table-driven version, which crc32c() uses where the processor has no instruction. */
uint32_t crc32c_portable(uint32_t crc, struct span data);

/* 128 bits of SHA-256, in hexadecimal: a name for a version of some content. */
int fingerprint(struct span data, struct short_text *out, struct error *err);

/* A key for the hashes below that the author of a file cannot predict. */
uint64_t hash_seed(void);
uint64_t hash_number(uint64_t seed, uint64_t value);
uint64_t hash_span(uint64_t seed, struct span data);

/* Numbers by hash. The table stores no keys: the caller tests each candidate against its own. */
struct table {
    struct table_slot *slots;
    size_t capacity, count;
};

struct table_search {
    uint64_t hash;
    size_t step;
};

#define AUTO_TABLE __attribute__((cleanup(table_free)))

/* One hash may have many values. Nothing can be removed. */
int table_add(struct table *table, uint64_t hash, uint32_t value, struct error *err);
/* Gives the next value that may have been added under `search->hash`. */
bool table_next(const struct table *table, struct table_search *search, uint32_t *value);
void table_free(struct table *table);

/* Records by number. A record starts with a `struct map_entry` and belongs to the caller. */
struct map_entry {
    uint64_t key;
    struct map_entry *next;
};

struct map {
    struct map_entry **buckets;
    size_t capacity, count;
};

/* Gives NULL if there is none. */
void *map_find(const struct map *map, uint64_t key);
/* No record has that key yet. */
int map_add(struct map *map, struct map_entry *entry, struct error *err);
/* The record is in the map. */
void map_remove(struct map *map, struct map_entry *entry);
/* Takes out each record for which `leaves` returns true. That may free the record. */
void map_sweep(struct map *map, bool (*leaves)(void *record, void *context), void *context);
/* Calls `destroy` on every record, unless it is NULL. */
void map_free(struct map *map, void (*destroy)(void *record));
