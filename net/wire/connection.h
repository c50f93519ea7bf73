/* A byte stream to a peer, with or without TLS. No call waits for ever: a silent peer is ETIMEDOUT,
 * and a broken link ECONNRESET. One thread uses it at a time. */
#pragma once

#include "codec/source/retry.h"
#include "net/rdma/fabric.h"
#include "net/wire/tls.h"

struct connection {
    int fd;
    SSL *session;
    uint64_t silence_ms;
    uint32_t own_limit, peer_limit; /* The largest payload that each end accepts. */
    uint32_t next_stream;
    bool torn;                  /* Our last message stops short, so no other can follow it. */
    bool copies;                /* Files are read and checked before they are sent. */
    struct attempt *attempt;    /* A client's, while it uses the connection. */
    bool has_holds;             /* A client's: the server knows what to keep for it. */
    uint64_t sent, received;    /* Bytes. */
    _Atomic uint64_t active_at; /* When a message last went through whole. */
    struct {
        struct fabric *fabric;          /* NULL: data goes in frames. */
        struct port *exposed, *reading; /* Each is opened when it is first needed. */
        struct error trouble;           /* Why the fabric was given up, if it was. */
        bool awaits_end;                /* The bytes that came last are not to be used before it. */
    } rdma;

    /* Input is read from these in turn, and then from the socket. */
    struct span fetched;    /* The rest of a message, which came over the fabric. */
    struct bytes postponed; /* Messages that came while an answer was awaited, */
    size_t postponed_start; /* from here on. */
    bool looks_ahead;       /* Those are passed over for now. */
    size_t in_start, in_end, out_size;
    uint8_t in[8 * KIB], out[8 * KIB];
};

static inline bool connection_is_clients(const struct connection *c)
{
    return c->attempt;
}

/* Takes over `fd`, also on failure. `tls` may be NULL; `host` is as for tls_begin(). */
int connection_new(int fd, struct tls *tls, const char *host, uint64_t silence_ms,
                   struct connection **out, struct error *err);
void connection_free(struct connection *c);
DEFINE_AUTO(connection_free)

/* Sends what is buffered before it waits. `out` may be NULL, to skip bytes. */
int connection_read(struct connection *c, void *out, size_t size, struct error *err);
/* Whether bytes have left the socket, but have been neither read nor postponed. */
bool connection_has_input(const struct connection *c);
/* Has a message that was read while the connection `looks_ahead` come again afterwards. */
int connection_postpone(struct connection *c, struct span header, struct span payload,
                        struct error *err);
/* Reads all `size` bytes even if the consumer fails, so that the next message can be found. */
int connection_pour(struct connection *c, uint64_t size, const struct consumer *consumer,
                    struct error *err);
int connection_write(struct connection *c, struct span data, struct error *err);
/* Uses sendfile(2) where it can, unless the connection `copies`. */
int connection_write_range(struct connection *c, struct source *source, uint64_t size,
                           uint64_t offset, struct error *err);
int connection_flush(struct connection *c, struct error *err);
/* Sends what is buffered, then gives the peer a moment to read it: closing on unread input would
 * reset the connection, and take our last words with it. */
void connection_linger(struct connection *c);
