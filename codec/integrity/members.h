/* A zip, with the CRCs of its stored members. Each covers a whole member, which is too much to read
 * for one page of it. So only source_audit() checks them, and each of them once. */
#pragma once

#include "codec/source/source.h"

/* Shares `bare`. `label` names it in errors. */
int members_new(struct source *bare, struct span label, struct source **out, struct error *err);
/* Before the first audit: adds one that lies after those added so far. */
int members_add(struct source *source, struct span name, struct extent place, uint32_t crc,
                struct error *err);
