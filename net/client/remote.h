/* The volume of a Level 3 server. */
#pragma once

#include "codec/readers/open.h"
#include "net/client/lease.h"

/* For a server that keeps our conventions: its own listing, and ranges through the disk cache.
 * ENOENT means that it has no such listing.
 *
 * `before` is the volume that the lease gave last, or NULL. What has not changed since is shared
 * with it; if that is everything, so is the volume. With `may_lag` the server may go by a look that
 * it took a moment ago, and sends nothing if that showed no change. */
int listing_fetch(struct lease *lease, const struct open_options *options, struct volume *before,
                  bool may_lag, struct volume **out, struct error *err);

/* For any other server: whole items, found on demand or listed in the file `keys`, or NULL. Shares
 * the peer. */
int whole_read_volume(struct volume *volume, struct peer *peer, const struct open_options *options,
                      const char *keys, struct error *err);
