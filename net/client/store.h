/* What `hurray get`, `put` and `rm` ask of a server. Keys are relative to the peer's address. */
#pragma once

#include "net/client/peer.h"

/* Saves an item as a stream file, or a stored folder as a container. `path` may be "-". */
int peer_get(struct peer *peer, struct request request, const char *path, struct error *err);

/* These return when the server has acknowledged all of it. */

/* Any server takes an item. */
int peer_put_item(struct peer *peer, struct span name, const struct volume *volume, uint32_t index,
                  struct error *err);
/* Every item needs a name. */
int peer_put_container(struct peer *peer, struct span name, struct volume *volume,
                       struct error *err);
int peer_remove(struct peer *peer, struct span name, struct error *err);
