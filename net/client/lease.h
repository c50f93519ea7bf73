/* A connection of its own, on which we list, and on which the server keeps the versions that we
 * still use. A thread keeps it alive, and tells a new one what the last one held. */
#pragma once

#include "codec/base/chore.h"
#include "codec/volume/volume.h"
#include "net/client/peer.h"

struct lease {
    atomic_uint owners;
    struct peer *peer;
    struct chore upkeep;

    pthread_mutex_t talking; /* For the rest of this group. */
    struct connection *c;    /* Or NULL. */
    struct retry retry;
    struct short_text version; /* Of the latest listing, if the server gave one. */
    uint64_t told_at;
    bool had_claims; /* When the listing began. */

    pthread_mutex_t mutex;
    struct claim *claims;
    atomic_bool is_outdated; /* The server holds something else than the claims. */
};

/* Shares the peer. */
int lease_new(struct peer *peer, struct lease **out, struct error *err);
void lease_close(struct lease *lease);
DEFINE_AUTO(lease_close)

/* A listing holds what it names only until the server is next told of the claims. So it is fetched,
 * and its claims are made, between these two. */
int lease_begin_listing(struct lease *lease, struct error *err);
void lease_end_listing(struct lease *lease);
DEFINE_AUTO(lease_end_listing)
/* As peer_call(), on the lease's own connection. Only between those two. */
int lease_call(struct lease *lease, exchange *run, void *context, struct error *err);

/* Has the server keep this version for as long as the volume, or any graft of it, lives. */
int lease_claim(struct lease *lease, struct volume *volume, struct span generation, struct span id,
                struct error *err);
