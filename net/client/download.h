/* Whole items, by key, as any Level 3 server gives and takes them. */
#pragma once

#include "codec/cache/copy.h"
#include "net/client/peer.h"

struct download {
    struct request request;
    int fd; /* Receives the item as a stream. Parallel shards become the members of a partition. */
    struct filling *filling;  /* Or this does, if it is not NULL. It takes no parallel shards. */
    bool descriptors_suffice; /* Then a large plain tensor is broken off after its descriptor. */

    bool complete, sharded;
    uint64_t size;            /* Of the stream, complete or not. */
    struct bytes descriptors; /* One after another. The caller frees them. */
};

int peer_download(struct peer *peer, struct download *download, struct error *err);

/* Saves an item as a stream file, or to "-". The key is relative to the peer's address. */
int peer_get(struct peer *peer, struct request request, const char *path, struct error *err);
/* Sends item `index` of a volume, and returns when the server has acknowledged all of it. */
int peer_put(struct peer *peer, struct span name, const struct volume *volume, uint32_t index,
             struct error *err);
