#include "net/client/peer.h"

#define MESSAGE_LIMIT (4 * MIB)

uint32_t client_new_streams(struct connection *c, uint32_t count)
{
    if (c->next_stream > UINT32_MAX - count)
        c->next_stream = 1;
    c->next_stream += count;
    return c->next_stream - count;
}

/* Messages that carry nothing keep a slow server from being taken for a dead link, but they bring
 * the answer no nearer. */
static int skip_signs_of_life(struct connection *c, struct header *header, struct error *err)
{
    uint64_t deadline = size_add(clock_ms(), max_u64(c->attempt->timeout_ms, c->silence_ms));
    while (clock_ms() < deadline) {
        TRY(message_read_header(c, header, err));
        if (header->type == PING)
            TRY(message_answer_ping(c, header, err));
        else if (header->type == PONG || is_empty_frame(header))
            TRY(connection_read(c, NULL, header->size, err));
        else
            return 0;
    }
    c->attempt->timeout_spent = true;
    return fail(err, ETIMEDOUT, "the server is alive, but does not answer");
}

int client_next(struct connection *c, uint32_t first_stream, uint32_t count, struct header *header,
                struct error *err)
{
    TRY(skip_signs_of_life(c, header, err));
    if (header->type == ERROR_MESSAGE) {
        AUTO_BYTES struct bytes payload = {0};
        TRY(message_read_payload(c, header, &payload, err));
        message_parse_error(c, bytes_span(&payload), err);
        c->torn = true; /* An ERROR gets no answer, and later requests may still have theirs. */
        return -1;
    }
    PROTOCOL_RULE(header->type == SERVER_HELLO || header->stream - first_stream < count, err,
                  "the server sent a message on stream %u, which is not open", header->stream);
    return 0;
}

int client_receive_bytes(struct connection *c, uint32_t stream, uint64_t least, uint64_t most,
                         frame_taker *take, void *context, struct error *err)
{
    AUTO_BYTES struct bytes payload = {0};
    struct announcement announcement;
    struct descriptor d;
    struct header header;
    TRY(client_next(c, stream, 1, &header, err));
    PROTOCOL_RULE(header.type == TENSOR_DESCRIPTOR, err,
                  "expected a TENSOR_DESCRIPTOR, but got message type %u", header.type);
    TRY(message_read_payload(c, &header, &payload, err));
    TRY(announcement_parse(header.type, bytes_span(&payload), &announcement, &d, err));
    PROTOCOL_RULE(announcement.size >= least && announcement.size <= most, err,
                  "the server announced %" PRIu64 " bytes where %" PRIu64 " were allowed",
                  announcement.size, most);

    TRY(take(c, context, (struct extent){0}, err));
    for (struct inflow inflow = {.size = announcement.size}; header.type != TENSOR_DATA_END;) {
        struct extent frame;
        TRY(client_next(c, stream, 1, &header, err));
        TRY(inflow_accept(c, &header, &inflow, &frame, err));
        TRY(take(c, context, frame, err));
    }
    return 0;
}

int client_tell(struct connection *c, uint32_t stream, const char *key, struct span arguments,
                struct error *err)
{
    AUTO_BYTES struct bytes whole = {0};
    bytes_put(&whole, span_of(key));
    bytes_put(&whole, arguments);
    TRY(bytes_check(&whole, err));
    return request_write(c, stream, &(struct request){.key = bytes_span(&whole)}, err);
}

static int skip_frame(struct connection *c, void *context, struct extent frame, struct error *err)
{
    (void)context;
    return connection_read(c, NULL, frame.size, err);
}

int client_receive_nothing(struct connection *c, uint32_t stream, struct error *err)
{
    return client_receive_bytes(c, stream, 0, 0, skip_frame, NULL, err);
}

void peer_key(const struct peer *peer, struct span name, struct bytes *out)
{
    if (!peer->endpoint.unix_socket && *peer->endpoint.path)
        bytes_printf(out, "%s%s", peer->endpoint.path, name.size ? "/" : "");
    bytes_put(out, name);
}

void peer_address(const struct peer *peer, struct span key, struct bytes *out)
{
    const struct endpoint *endpoint = &peer->endpoint;
    if (endpoint->unix_socket)
        bytes_printf(out, "hurray+unix://%s", endpoint->path);
    else
        bytes_printf(out, strchr(endpoint->host, ':') ? "%s://[%s]:%s" : "%s://%s:%s",
                     endpoint->tls ? "hurrays" : "hurray", endpoint->host, endpoint->port);
    bytes_printf(out, "%s%.*s", key.size ? "/" : "", SPAN_FORMAT(key));
}

static int greet(struct connection *c, struct fabric *fabric, struct error *err)
{
    AUTO_BYTES struct bytes payload = {0};
    struct header header;
    struct hello hello;
    uint32_t stream = client_new_streams(c, 1);
    c->own_limit = MESSAGE_LIMIT;
    TRY(hello_write(c, CLIENT_HELLO, stream, CAN_SEND_SHARDS | rdma_capability(fabric), err));
    TRY(client_next(c, 0, UINT32_MAX, &header, err));
    PROTOCOL_RULE(header.type == SERVER_HELLO, err, "the answer is not a SERVER_HELLO");
    TRY(message_read_payload(c, &header, &payload, err));
    TRY(hello_parse(c, bytes_span(&payload), &hello, err));
    if (hello.version > PROTOCOL_VERSION)
        return fail(err, EPROTONOSUPPORT, "the server insists on protocol version %u",
                    hello.version);
    rdma_agree(c, fabric, &hello);
    return 0;
}

static void complain(struct connection *c, const struct error *problem)
{
    struct error ignored;
    bool peers_fault = problem->code == EPROTO || problem->code == EMSGSIZE ||
                       problem->code == EBADMSG || problem->code == EDOM ||
                       problem->code == EPROTONOSUPPORT;
    if (peers_fault && message_write_error(c, c->next_stream - 1, problem, &ignored) == 0)
        connection_linger(c);
}

static int connect_peer(struct peer *peer, struct attempt *attempt, struct connection **out,
                        struct error *err)
{
    AUTO(connection_free) struct connection *c = NULL;
    int fd;
    TRY(endpoint_connect(&peer->endpoint, attempt->silence_ms, &fd, err));
    TRY(connection_new(fd, peer->tls, peer->endpoint.host, attempt->silence_ms, &c, err));
    c->attempt = attempt;
    if (greet(c, peer->fabric, err) != 0) {
        complain(c, err);
        return fail_within(err, "no Level 3 greeting");
    }
    *out = TAKE(c);
    return 0;
}

/* Gives an idle connection, or NULL and the right to open one. While the link is down, waiting for
 * that counts as silence. */
static int take_turn(struct peer *peer, uint64_t silence, struct connection **out,
                     struct error *err)
{
    uint64_t deadline = clock_ms() + silence;
    LOCK(&peer->mutex);
    while (peer->busy_count == COUNT_OF(peer->idle)) {
        if (peer->retry.failing && clock_ms() >= deadline)
            return fail(err, ETIMEDOUT, "no answer in time");
        TRY(wait_signal(&peer->returned, &peer->mutex, err));
    }
    peer->busy_count++;
    *out = peer->idle_count ? peer->idle[--peer->idle_count] : NULL;
    return 0;
}

/* When one connection breaks, the idle ones have most likely broken with it. */
static void end_turn(struct peer *peer, struct connection *c, bool link_failed)
{
    LOCK(&peer->mutex);
    peer->busy_count--;
    while (link_failed && peer->idle_count)
        connection_free(peer->idle[--peer->idle_count]);
    if (c)
        peer->idle[peer->idle_count++] = c;
    pthread_cond_signal(&peer->returned);
}

struct call {
    struct peer *peer;
    exchange *run;
    void *context;
    struct connection **kept; /* Or NULL. */
};

static int converse(struct connection *c, struct attempt *attempt, struct error *err)
{
    const struct call *call = attempt->context;
    c->silence_ms = attempt->silence_ms;
    c->attempt = attempt;
    if (!call->run || call->run(c, call->context, err) == 0)
        return 0;
    complain(c, err);
    return -1;
}

static int attempt(struct attempt *attempt, struct error *err)
{
    const struct call *call = attempt->context;
    AUTO(connection_free) struct connection *c = NULL;
    TRY(take_turn(call->peer, attempt->silence_ms, &c, err));
    int result = c ? 0 : connect_peer(call->peer, attempt, &c, err);
    if (result == 0)
        result = converse(c, attempt, err);
    end_turn(call->peer, result == 0 && !c->torn ? TAKE(c) : NULL,
             result != 0 && (err->code == ECONNRESET || err->code == ETIMEDOUT));
    return result;
}

int peer_call(struct peer *peer, exchange *run, void *context, struct error *err)
{
    return retry_run(&peer->retry, attempt, &(struct call){peer, run, context, NULL}, err);
}

static struct connection *take_idle(struct peer *peer)
{
    LOCK(&peer->mutex);
    return peer->idle_count ? peer->idle[--peer->idle_count] : NULL;
}

static int attempt_apart(struct attempt *attempt, struct error *err)
{
    const struct call *call = attempt->context;
    AUTO(connection_free)
    struct connection *c = *call->kept ? TAKE(*call->kept) : take_idle(call->peer);
    if (!c)
        TRY(connect_peer(call->peer, attempt, &c, err));
    TRY(converse(c, attempt, err));
    *call->kept = c->torn ? NULL : TAKE(c);
    return 0;
}

int peer_call_apart(struct peer *peer, struct retry *retry, struct connection **kept, exchange *run,
                    void *context, struct error *err)
{
    return retry_run(retry, attempt_apart, &(struct call){peer, run, context, kept}, err);
}

void peer_take_back(struct peer *peer, struct connection *c)
{
    LOCK(&peer->mutex);
    if (peer->idle_count + peer->busy_count < COUNT_OF(peer->idle))
        peer->idle[peer->idle_count++] = c;
    else
        connection_free(c);
}

int peer_new(const char *url, struct peer **out, struct error *err)
{
    AUTO(peer_close) struct peer *peer = NULL;
    NEW(peer, 1, err);
    peer->owners = 1;
    pthread_mutex_init(&peer->mutex, NULL);
    pthread_cond_init(&peer->returned, NULL);
    TRY(endpoint_parse(url, &peer->endpoint, err));
    *out = TAKE(peer);
    return 0;
}

int peer_open(const char *url, const struct credentials *credentials,
              const struct rdma_options *rdma, uint64_t timeout_ms, struct peer **out,
              struct error *err)
{
    AUTO(peer_close) struct peer *peer = NULL;
    TRY(peer_new(url, &peer, err));
    peer->retry.timeout_ms = timeout_ms;
    TRY(fabric_new(rdma, peer->endpoint.tls, 2 * PEER_CONNECTIONS, &peer->fabric, err));
    if (peer->endpoint.tls)
        TRY(tls_new(credentials, false, &peer->tls, err));
    else if (credentials->psk_file || credentials->cert || credentials->ca)
        return fail(err, EINVAL, "keys and certificates need a hurrays:// address");

    struct attempt greeting = attempt_within(timeout_ms, &(struct call){.peer = peer});
    TRY(attempt(&greeting, err));
    *out = TAKE(peer);
    return 0;
}

struct peer *peer_share(struct peer *peer)
{
    peer->owners++;
    return peer;
}

void peer_close(struct peer *peer)
{
    if (!peer || --peer->owners)
        return;
    while (peer->idle_count)
        connection_free(peer->idle[--peer->idle_count]);
    free(peer->fabric);
    tls_free(peer->tls);
    free(peer);
}

int peer_describe(struct peer *peer, json_t *status, struct error *err)
{
    TRY(retry_describe(&peer->retry, status, err));
    return fabric_describe(peer->fabric, json_object_get(status, "connection"), err);
}
