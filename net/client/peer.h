/* A Level 3 server, as its client sees it: a pool of greeted connections. */
#pragma once

#include "codec/source/retry.h"
#include "net/wire/endpoint.h"
#include "net/wire/transfer.h"

enum { PEER_CONNECTIONS = 32 };

struct peer {
    atomic_uint owners;
    struct endpoint endpoint;
    struct tls *tls;
    struct fabric *fabric; /* Or NULL. */
    struct retry retry;

    pthread_mutex_t mutex;
    pthread_cond_t returned;
    struct connection *idle[PEER_CONNECTIONS];
    size_t idle_count, busy_count;
};

/* Knows only the address, and so is of use offline. */
int peer_new(const char *url, struct peer **out, struct error *err);
/* Connects once, so that a host that cannot be reached is an error here and now. */
int peer_open(const char *url, const struct credentials *credentials,
              const struct rdma_options *rdma, uint64_t timeout_ms, struct peer **out,
              struct error *err);
struct peer *peer_share(struct peer *peer);
void peer_close(struct peer *peer);
DEFINE_AUTO(peer_close)
/* Adds `connection` to status.json. */
int peer_describe(struct peer *peer, json_t *status, struct error *err);

/* Runs an exchange on a connection of its own, again on another if the link fails. An exchange that
 * leaves an answer unread sets the connection's `torn`, and one that need not start over tells the
 * connection's `attempt`. If the server breaks the protocol, it is sent an ERROR. */
typedef int exchange(struct connection *c, void *context, struct error *err);
int peer_call(struct peer *peer, exchange *run, void *context, struct error *err);
/* The same on `*kept`, a connection that stays out of the pool. If that is NULL or breaks, another
 * takes its place. Its failures count in `retry`, and not against the peer's other calls. */
int peer_call_apart(struct peer *peer, struct retry *retry, struct connection **kept, exchange *run,
                    void *context, struct error *err);
/* Gives such a connection to the pool. */
void peer_take_back(struct peer *peer, struct connection *c);

/* Appends the server's key for a name: the path in the address goes before it. */
void peer_key(const struct peer *peer, struct span name, struct bytes *out);
/* Appends the address of a key. */
void peer_address(const struct peer *peer, struct span key, struct bytes *out);

/* Reserves `count` stream ids in a row and gives the first. */
uint32_t client_new_streams(struct connection *c, uint32_t count);
/* The header of the next message on one of those streams. Answers a PING; an ERROR is a failure. */
int client_next(struct connection *c, uint32_t first_stream, uint32_t count, struct header *header,
                struct error *err);

/* Takes the bytes of a frame from the connection. An empty frame says that the answer has begun. */
typedef int frame_taker(struct connection *c, void *context, struct extent frame,
                        struct error *err);
/* Receives a uint8 tensor of `least` to `most` bytes. */
int client_receive_bytes(struct connection *c, uint32_t stream, uint64_t least, uint64_t most,
                         frame_taker *take, void *context, struct error *err);
/* Asks for a reserved key whose answer is empty; and takes that answer. */
int client_tell(struct connection *c, uint32_t stream, const char *key, struct span arguments,
                struct error *err);
int client_receive_nothing(struct connection *c, uint32_t stream, struct error *err);
