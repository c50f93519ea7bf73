/* Whole items, by key, as any Level 3 server gives them. */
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
