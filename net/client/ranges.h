/* A source whose bytes are a server's buffers, laid end to end, and read with range requests. */
#pragma once

#include "codec/volume/volume.h"
#include "net/client/peer.h"

/* Shares the peer. */
int ranges_new(struct peer *peer, struct source **out, struct error *err);
/* Before the first read: says that the server has CHECKED_KEY. */
void ranges_use_checked(struct source *source);
/* Before the first read: says which volume the next buffers are of, and appends one of them. */
int ranges_add_volume(struct source *source, struct span generation, struct span id,
                      struct error *err);
int ranges_add_buffer(struct source *source, uint32_t item, unsigned buffer, uint64_t size,
                      struct error *err);
