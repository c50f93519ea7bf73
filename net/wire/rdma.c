#include "net/wire/rdma.h"

#include <poll.h>

#include "codec/base/hash.h"

#define KEY_TAG "hurrayfs" /* What an rkey of ours starts with. */

/* A read with a wrong key may get no answer at all. */
#define READ_PATIENCE_MS 3000
#define LONGEST_NAP_US 10000
#define MAX_POSTPONED (256 * KIB)

uint64_t rdma_capability(const struct fabric *fabric)
{
    return fabric && fabric->ops ? RDMA_DATA_PLANE : 0;
}

void rdma_agree(struct connection *c, struct fabric *fabric, const struct hello *hello)
{
    if (rdma_capability(fabric) & hello->capabilities)
        c->rdma.fabric = fabric;
    else if (rdma_capability(fabric))
        fabric_note_fallback(fabric, &(struct error){ECOMM, "the peer does not offer RDMA"});
}

void rdma_give_up(struct connection *c, const struct error *reason)
{
    if (!c->rdma.fabric)
        return;
    fabric_note_fallback(TAKE(c->rdma.fabric), reason);
    c->rdma.trouble = *reason;
    c->rdma.trouble.code = ECOMM;
}

void rdma_note_frame(struct connection *c, struct extent frame)
{
    if (frame.size && c->rdma.fabric && !c->rdma.awaits_end)
        fabric_note_fallback(c->rdma.fabric,
                             &(struct error){ECOMM, "the server chose frames; its log says why"});
}

/* Some providers have no descriptor to wait on. So this sleeps between calls to them, for an eighth
 * of the time that has passed, and wakes when the socket has one of `events`. */
static int nap(const struct connection *c, short events, uint64_t since_us, bool *woken,
               struct error *err)
{
    struct timespec duration = {0,
                                (long)min_u64((clock_us() - since_us) / 8, LONGEST_NAP_US) * 1000};
    *woken = ppoll(&(struct pollfd){c->fd, events, 0}, 1, &duration, NULL) > 0;
    return interrupt_check(err);
}

/* Lets the peer read the window, until it has something to say. */
static int attend(struct connection *c, uint64_t since_us, struct error *err)
{
    TRY(connection_flush(c, err));
    for (bool woken = false; !woken && !connection_has_input(c);) {
        if ((clock_us() - since_us) / 1000 > c->silence_ms)
            return fail(err, ETIMEDOUT, "no answer in time");
        c->rdma.fabric->ops->attend(c->rdma.exposed);
        TRY(nap(c, POLLIN, since_us, &woken, err));
    }
    return 0;
}

/* The specification has an ERROR decline RDMA, and also refuse a PUT. Our own codes tell which. */
static int take_error(struct connection *c, struct span payload, struct error *err)
{
    struct error answer;
    message_parse_error(c, payload, &answer);
    if (connection_is_clients(c) && error_is_our_refusal(payload)) {
        *err = answer;
        c->torn = true;
        return -1;
    }
    rdma_give_up(c, &answer);
    return 0;
}

/* Pipelined requests may come before the answer. They are put off, up to a limit. */
static int find_answer(struct connection *c, uint32_t stream, uint32_t type, struct error *err)
{
    AUTO_BYTES struct bytes payload = {0};
    for (uint64_t since_us = clock_us(); c->postponed.size - c->postponed_start <= MAX_POSTPONED;) {
        struct header header;
        TRY(attend(c, since_us, err));
        TRY(message_read_header(c, &header, err));
        if (header.type == PING) {
            TRY(message_answer_ping(c, &header, err));
            continue;
        }
        TRY(message_read_payload(c, &header, &payload, err));
        if (header.stream == stream && header.type == ERROR_MESSAGE)
            return take_error(c, bytes_span(&payload), err);
        if (header.stream == stream && header.type == type && !header.size)
            return 0;
        TRY(connection_postpone(c, span_at(&header, sizeof header), bytes_span(&payload), err));
    }
    rdma_give_up(c, &(struct error){ECOMM, "the peer sent too much before it answered"});
    return 0;
}

static int ask(struct connection *c, struct header question, const struct bytes *payload,
               uint32_t answer, bool *agreed, struct error *err)
{
    TRY(message_write(c, question.type, question.stream, payload, err));
    c->looks_ahead = true;
    int result = find_answer(c, question.stream, answer, err);
    c->looks_ahead = false;
    c->torn |= result != 0;
    *agreed = c->rdma.fabric;
    return result;
}

static int write_offer(struct connection *c, uint64_t size, struct bytes *out, struct error *err)
{
    AUTO_BYTES struct bytes key = {0};
    if (!c->rdma.exposed)
        TRY(port_open(c->rdma.fabric, c->fd, PORT_EXPOSED, &c->rdma.exposed, err));
    const struct window *window = &c->rdma.exposed->window;
    bytes_put(&key, span_of(KEY_TAG));
    bytes_number(&key, window->key, 8);
    bytes_counted(&key, span_of(c->rdma.fabric->provider), 2);
    bytes_counted(&key, window->address, 2);
    TRY(bytes_check(&key, err));
    bytes_number(out, window->start, 8);
    bytes_number(out, size, 8);
    bytes_counted(out, bytes_span(&key), 4);
    return out->size <= c->peer_limit
               ? 0
               : fail(err, ECOMM, "the peer's largest message is too small for RDMA_REGISTER");
}

int rdma_offer(struct connection *c, uint32_t stream, uint64_t size, bool *agreed,
               struct error *err)
{
    AUTO_BYTES struct bytes payload = {0};
    struct error problem;
    *agreed = false;
    if (!c->rdma.fabric)
        port_close(TAKE(c->rdma.exposed));
    if (!c->rdma.fabric || !size)
        return 0;
    if (write_offer(c, size, &payload, &problem) == 0)
        return ask(c, (struct header){RDMA_REGISTER, stream, 0}, &payload, RDMA_READY, agreed, err);
    rdma_give_up(c, &problem);
    return 0;
}

uint8_t *rdma_window(struct connection *c)
{
    return c->rdma.exposed->memory;
}

int rdma_hand_over(struct connection *c, uint32_t stream, struct extent piece, bool *agreed,
                   struct error *err)
{
    AUTO_BYTES struct bytes payload = {0};
    bytes_number(&payload, piece.offset, 8);
    bytes_number(&payload, piece.size, 4);
    bytes_number(&payload, hash_span(piece.offset, span_at(rdma_window(c), piece.size)), 8);
    TRY(ask(c, (struct header){RDMA_PIECE, stream, 0}, &payload, RDMA_TAKEN, agreed, err));
    if (*agreed)
        c->rdma.fabric->bytes += piece.size;
    return 0;
}

static int parse_offer(struct connection *c, struct span payload, uint64_t size,
                       struct rdma_offer *offer, struct error *err)
{
    struct cursor in = {payload, false};
    if (!c->rdma.fabric)
        return fail(err, ECOMM, "this connection does not use RDMA");
    offer->start = cursor_number(&in, 8);
    uint64_t length = cursor_number(&in, 8);
    struct cursor key = {cursor_counted(&in, 4), false};
    REQUIRE(!in.overrun && !in.rest.size, err, "RDMA_REGISTER's fields do not fill its payload");
    REQUIRE(length == size, err, "RDMA_REGISTER has a length of %" PRIu64 " for %" PRIu64 " bytes",
            length, size);
    REQUIRE(span_skip(&key.rest, KEY_TAG), err, "the peer's rkey is of another RDMA library");
    offer->key = cursor_number(&key, 8);
    struct span provider = cursor_counted(&key, 2);
    struct span address = cursor_counted(&key, 2);
    REQUIRE(!key.overrun && !key.rest.size && address.size && address.size <= MAX_PORT_ADDRESS, err,
            "the peer's rkey is malformed");
    provider.size = min_u64(provider.size, 64);
    REQUIRE(span_is(provider, c->rdma.fabric->provider), err,
            "one end has the provider %.*s, and the other %s", SPAN_FORMAT(provider),
            c->rdma.fabric->provider);
    memcpy(offer->address, address.data, offer->address_size = address.size);
    return c->rdma.reading ? 0
                           : port_open(c->rdma.fabric, c->fd, PORT_READING, &c->rdma.reading, err);
}

static int answer(struct connection *c, uint32_t stream, uint32_t type, struct error *err)
{
    TRY(message_write_header(c, (struct header){type, stream, 0}, err));
    return connection_flush(c, err);
}

static int decline(struct connection *c, uint32_t stream, struct error *reason, struct error *err)
{
    reason->code = ECOMM;
    port_close(TAKE(c->rdma.reading));
    rdma_give_up(c, reason);
    return message_write_error(c, stream, reason, err);
}

int rdma_take_offer(struct connection *c, const struct header *header, uint64_t size,
                    struct rdma_offer *offer, struct error *err)
{
    AUTO_BYTES struct bytes payload = {0};
    struct error problem;
    TRY(message_read_payload(c, header, &payload, err));
    offer->is_taken = parse_offer(c, bytes_span(&payload), size, offer, &problem) == 0;
    return offer->is_taken ? answer(c, header->stream, RDMA_READY, err)
                           : decline(c, header->stream, &problem, err);
}

/* A failure of the fabric alone is ECOMM. */
static int read_piece(struct connection *c, const struct rdma_offer *offer, struct extent piece,
                      uint64_t hash, struct error *err)
{
    struct window window = {span_at(offer->address, offer->address_size), offer->start, offer->key};
    struct port *port = c->rdma.reading;
    bool done = false;
    bool hung_up = false;
    if (!c->rdma.fabric) /* Another stream has given up. */
        return fail(err, ECOMM, "this connection does not use RDMA");
    for (uint64_t since_us = clock_us();;) {
        TRY(c->rdma.fabric->ops->read(port, &window, piece.size, &done, err));
        if (done)
            break;
        if ((clock_us() - since_us) / 1000 > min_u64(c->silence_ms, READ_PATIENCE_MS))
            return fail(err, ECOMM, "a read of the peer's memory got no answer in time");
        TRY(nap(c, POLLRDHUP, since_us, &hung_up, err));
        if (hung_up)
            return fail(err, ECONNRESET, "the peer closed the connection");
    }
    return hash_span(piece.offset, span_at(port->memory, piece.size)) == hash
               ? 0
               : fail(err, ECOMM, "the peer's memory does not hold what it announced");
}

int rdma_take_piece(struct connection *c, const struct header *header, struct rdma_offer *offer,
                    struct extent missing, uint64_t *size, struct error *err)
{
    AUTO_BYTES struct bytes payload = {0};
    struct extent piece;
    TRY(message_read_payload(c, header, &payload, err));
    struct cursor in = {bytes_span(&payload), false};
    piece.offset = cursor_number(&in, 8);
    piece.size = cursor_number(&in, 4);
    uint64_t hash = cursor_number(&in, 8);
    PROTOCOL_RULE(offer->is_taken && !in.overrun && !in.rest.size &&
                      piece.offset == missing.offset && piece.size &&
                      piece.size <= min_u64(missing.size, WINDOW_SIZE),
                  err, "an RDMA piece is not the data from byte %" PRIu64, missing.offset);
    *size = 0;
    if (read_piece(c, offer, piece, hash, err) != 0) {
        struct error reason = *err;
        offer->is_taken = false;
        return reason.code == ECOMM ? decline(c, header->stream, &reason, err) : -1;
    }
    *size = piece.size;
    c->rdma.fabric->bytes += piece.size;
    TRY(answer(c, header->stream, RDMA_TAKEN, err));
    c->fetched = span_at(c->rdma.reading->memory, piece.size);
    return 0;
}
