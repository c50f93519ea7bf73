/* The KV entry in which a container keeps its checksums. docs/integrity.md has the format. */
#pragma once

#include "codec/integrity/sums.h"
#include "codec/volume/kv.h"
#include "codec/volume/volume.h"

#define SUMS_KEY KV_OWN_PREFIX "checksums"

/* The record names its file by so much of the trailer. We leave a gap before the index, which other
 * writers do not. So a record that one of them has copied never names the file that it is in. */
enum { SUMS_TRAILER_SIZE = 32, SUMS_GAP = 8 };

/* The parts of a container around its items. */
struct framing {
    struct span header, trailer;
};

/* Reading. */

struct sums_record {
    bool holds; /* The container has a record, and is the one that it was made for. */
    unsigned block_bits;
    struct cursor items;
    size_t entry_start; /* In the section, of which it is the last entry. */
};

/* Looks in a valid section, to which `out` then points. Fails if the record, the header or another
 * entry is damaged; in the last two cases the record still holds. */
int sums_record_find(struct span section, struct framing file, struct sums_record *out,
                     struct error *err);
/* Takes the checksums of the next item. Fails if it has not got this descriptor. */
int sums_record_next(struct sums_record *record, struct span descriptor, struct block_sums *out,
                     struct error *err);

/* Writing. */

struct sums_draft {
    unsigned block_bits;
    struct bytes section; /* The whole KV section, with the record at its end. */
    size_t start;         /* Of the record in that. */
    uint64_t size;        /* That the section is going to have. */
    struct summer *summer;
};

#define AUTO_SUMS_DRAFT __attribute__((cleanup(sums_draft_free)))

void sums_draft_free(struct sums_draft *draft);
/* For a volume without folders, whose metadata goes before the record. Reads no data. */
int sums_draft_begin(struct sums_draft *draft, const struct volume *volume, struct error *err);
/* For each item in order. Its buffers then go to the summer. */
void sums_draft_add_item(struct sums_draft *draft, const struct item *item);
/* After the last: completes the section. */
int sums_draft_finish(struct sums_draft *draft, struct framing file, struct error *err);
