/* One version of one run of bytes, as far as the cache has it. Its folder holds `about`, and a file
 * for each chunk of 8 MiB, named by its number. A chunk file starts with a checksum for each of its
 * pages, which covers the entry's name and the page's place too. Nothing is believed unless it
 * matches, so nothing is synced, and any file may be damaged or deleted at any time. */
#pragma once

#include "codec/cache/folder.h"

#define CACHE_PAGE (16 * KIB)
#define CACHE_BLOCK MIB
#define CACHE_CHUNK (8 * MIB)

struct cache_entry {
    struct cache_folder *folder;
    struct short_text name;
    char *label;   /* For people. */
    uint64_t size; /* Or NOT_SET. */
    bool temporary;
    bool may_exceed; /* The limit does not refuse it. */
    bool pinned;
    atomic_bool used, marked;
    _Atomic uint64_t chunk_read_last;
};

#define AUTO_ENTRY __attribute__((cleanup(entry_close)))

/* `identity` changes whenever the bytes do. Without one the entry is temporary: nobody else finds
 * it, and it goes when it is closed. Shares the folder, and touches no file yet. */
int entry_open(struct cache_entry *entry, struct cache_folder *folder, struct span identity,
               const char *label, uint64_t size, struct error *err);
/* Takes one that is zeroed, too. */
void entry_close(struct cache_entry *entry);
/* Deletes its files, if this process has used it. It still needs closing. */
void entry_remove(struct cache_entry *entry);

/* See the marks in folder.h. */
void entry_pin(struct cache_entry *entry, bool pinned);
bool entry_claim(const struct cache_entry *entry, uint64_t offset);
void entry_end_claim(const struct cache_entry *entry, uint64_t offset);

/* A range starts on a page, lies within a chunk, and is whole pages unless it ends the entry. Its
 * memory is whole sectors. */

/* Whether the range was stored. Only reading tells that it is still sound. */
bool entry_has(struct cache_entry *entry, size_t size, uint64_t offset);
/* Of at most a block. Returns false if any of the range is missing or damaged. */
bool entry_read(struct cache_entry *entry, uint8_t *out, size_t size, uint64_t offset);
/* Each of `parts` but the last has a block's size. Clears the rest of the last sector in them. */
int entry_write(struct cache_entry *entry, uint8_t *const *parts, size_t size, uint64_t offset,
                struct error *err);
/* The block at `offset` counts as not stored from now on. */
void entry_forget(struct cache_entry *entry, uint64_t offset);
/* The start of the first block at or after `offset` that is not wholly stored, or the size. */
uint64_t entry_next_missing(struct cache_entry *entry, uint64_t offset);

/* What an entry's `about` says. */
struct about {
    uint64_t size;
    struct span label, note;
};

/* Writes the entry's size and label, with a note for later processes. */
int entry_describe(struct cache_entry *entry, struct span note, struct error *err);
/* `out` points into `content`. Returns false if the file is missing or damaged. */
bool about_read(const struct cache_folder *folder, const char *name, struct bytes *content,
                struct about *out);
