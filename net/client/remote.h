/* The volume of a Level 3 server. Each function takes over `*peer` if it gets that far. */
#pragma once

#include "codec/readers/open.h"
#include "net/client/peer.h"

/* For a server that keeps our conventions: its own listing, and ranges through the disk cache.
 * ENOENT, with the peer still the caller's, means that it has no such listing. */
int listing_fetch(struct peer **peer, const struct open_options *options, struct volume **out,
                  struct error *err);

/* For any other server: whole items, found on demand or listed in the file `keys`, or NULL. */
int whole_read_volume(struct volume *volume, struct peer **peer, const struct open_options *options,
                      const char *keys, struct error *err);
