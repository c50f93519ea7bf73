/* Remembers a checksum for each page of a block that was found sound, so that the next small read
 * in it has to check only its own pages. The process has one table, of a fixed size, in which a new
 * page takes the place of an old one. Safe to use from many threads. */
#pragma once

#include "codec/base/bytes.h"

#define CHECKED_PAGE (4 * KIB)

/* Where some bytes lie. They are cut into pages from there on, and the last may be short. */
struct page_place {
    uint64_t salt; /* A random number that stands for their source. */
    uint64_t offset;
};

/* `data` has matched its checksum. */
void pages_remember(struct page_place place, struct span data);
/* Whether the first page is remembered, for now. */
bool pages_known(struct page_place place);
/* Whether all are remembered, and as these bytes. */
bool pages_match(struct page_place place, struct span data);
