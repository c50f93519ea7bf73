/* A zip that gives no byte of a stored member before all of it has matched its CRC. So the first
 * read in a member reads that whole. It fails with EDAMAGED. Its backing is that of the source
 * beneath, so whoever reads that file by other means reads it unchecked. */
#pragma once

#include "codec/source/source.h"

/* Shares `bare`. `label` names it in errors. */
int members_new(struct source *bare, struct span label, struct source **out, struct error *err);
/* Before the first read: adds one that lies after those added so far. */
int members_add(struct source *source, struct span name, struct extent place, uint32_t crc,
                struct error *err);

/* Whether it came from members_new(). */
bool source_checks_members(const struct source *source);
