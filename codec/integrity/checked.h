/* A source that gives no byte of a buffer before it has matched its checksum. It fails with
 * EDAMAGED, and names the item and the offset. Its backing is that of the source beneath, so
 * whoever reads that file by other means reads it unchecked. */
#pragma once

#include "codec/integrity/sums.h"
#include "codec/volume/volume.h"

/* Shares `bare`. `label` names it in errors, and may be empty. */
int checked_new(struct source *bare, struct span label, struct source **out, struct error *err);
/* Before the first read: copies the checksums of an item that lies after those added so far. Fails
 * if they do not fit its buffers. */
int checked_add(struct source *source, const struct item *item, struct block_sums sums,
                struct error *err);
/* Says that the source beneath checks all its bytes itself, as a server may. */
void checked_vouch(struct source *source);

/* Whether it came from checked_new(). Takes NULL, too. */
bool source_is_checked(const struct source *source);
/* Gives false unless the slice is a whole buffer of a checked source. */
bool checked_find_sums(struct slice buffer, struct block_sums *out);
