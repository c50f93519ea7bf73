#include "net/wire/connection.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <poll.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#define POURED_PIECE (64 * KIB)
#define LINGER_MS 500

int connection_new(int fd, struct tls *tls, const char *host, uint64_t silence_ms,
                   struct connection **out, struct error *err)
{
    AUTO(close) int owned = fd;
    AUTO(connection_free) struct connection *c = NULL;
    NEW(c, 1, err);
    c->fd = take_fd(&owned);
    c->silence_ms = silence_ms;
    c->own_limit = c->peer_limit = UINT32_MAX;
    c->next_stream = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (tls)
        TRY(tls_begin(tls, fd, host, &c->session, err));
    *out = TAKE(c);
    return 0;
}

void connection_free(struct connection *c)
{
    if (!c)
        return;
    port_close(c->rdma.exposed);
    port_close(c->rdma.reading);
    bytes_free(&c->postponed);
    SSL_free(c->session);
    close(c->fd);
    free(c);
}

/* Each tries to move some bytes, and says what to wait for if it moved none. */
static int try_plain(struct connection *c, bool sending, void *data, size_t *size, short *awaited,
                     struct error *err)
{
    ssize_t moved = sending ? send(c->fd, data, *size, MSG_NOSIGNAL) : recv(c->fd, data, *size, 0);
    if (moved == 0)
        return fail(err, ECONNRESET, "the peer closed the connection");
    if (moved < 0 && errno != EAGAIN && errno != EINTR)
        return fail(err, ECONNRESET, "the connection broke: %s", strerror(errno));
    *size = moved > 0 ? (size_t)moved : 0;
    *awaited = sending ? POLLOUT : POLLIN;
    return 0;
}

static int try_tls(struct connection *c, bool sending, void *data, size_t *size, short *awaited,
                   struct error *err)
{
    ERR_clear_error();
    if (sending ? SSL_write_ex(c->session, data, *size, size)
                : SSL_read_ex(c->session, data, *size, size))
        return 0;
    int problem = SSL_get_error(c->session, 0);
    *size = 0;
    *awaited = problem == SSL_ERROR_WANT_WRITE ? POLLOUT : POLLIN;
    return problem == SSL_ERROR_WANT_READ || problem == SSL_ERROR_WANT_WRITE
               ? 0
               : tls_failure(c->session, problem, err);
}

/* Moves at least one byte and at most `*size`. */
static int move(struct connection *c, bool sending, void *data, size_t *size, struct error *err)
{
    for (size_t wanted = *size;; *size = wanted) {
        short awaited = 0;
        TRY(interrupt_check(err));
        TRY((c->session ? try_tls : try_plain)(c, sending, data, size, &awaited, err));
        *(sending ? &c->sent : &c->received) += *size;
        if (*size)
            return 0;
        TRY(wait_fd(c->fd, awaited, size_add(clock_ms(), c->silence_ms), err));
    }
}

static int send_all(struct connection *c, struct span data, struct error *err)
{
    if (c->torn && data.size)
        return fail(err, ECONNRESET, "the connection broke");
    for (size_t done = 0, size; done < data.size; done += size) {
        size = data.size - done;
        if (move(c, true, (uint8_t *)data.data + done, &size, err) != 0) {
            c->torn = true;
            return -1;
        }
    }
    return 0;
}

int connection_flush(struct connection *c, struct error *err)
{
    struct span pending = span_at(c->out, c->out_size);
    c->out_size = 0;
    return send_all(c, pending, err);
}

int connection_write(struct connection *c, struct span data, struct error *err)
{
    if (data.size > sizeof c->out - c->out_size)
        TRY(connection_flush(c, err));
    if (data.size > sizeof c->out)
        return send_all(c, data, err);
    if (data.size)
        memcpy(c->out + c->out_size, data.data, data.size);
    c->out_size += data.size;
    return 0;
}

/* Takes up to `size` of the bytes that are here already. */
static struct span take_input(struct connection *c, size_t size)
{
    struct span input = c->fetched;
    if (input.size) {
        input.size = min_u64(size, input.size);
        c->fetched = span_at(input.data + input.size, c->fetched.size - input.size);
    } else if (!c->looks_ahead && c->postponed_start < c->postponed.size) {
        input = span_at(c->postponed.data + c->postponed_start,
                        min_u64(size, c->postponed.size - c->postponed_start));
        c->postponed_start += input.size;
    } else {
        input = span_at(c->in + c->in_start, min_u64(size, c->in_end - c->in_start));
        c->in_start += input.size;
    }
    return input;
}

int connection_read(struct connection *c, void *out, size_t size, struct error *err)
{
    for (size_t done = 0, moved; done < size; done += moved) {
        struct span input = take_input(c, size - done);
        moved = input.size;
        if (out && input.size)
            memcpy((uint8_t *)out + done, input.data, input.size);
        if (input.size)
            continue;
        TRY(connection_flush(c, err));
        if (out && size - done >= sizeof c->in) {
            moved = size - done;
            TRY(move(c, false, (uint8_t *)out + done, &moved, err));
        } else {
            size_t room = sizeof c->in;
            TRY(move(c, false, c->in, &room, err));
            c->in_start = 0;
            c->in_end = room;
        }
    }
    return 0;
}

bool connection_has_input(const struct connection *c)
{
    return c->in_start < c->in_end || (c->session && SSL_has_pending(c->session));
}

int connection_postpone(struct connection *c, struct span header, struct span payload,
                        struct error *err)
{
    struct bytes *postponed = &c->postponed;
    if (c->postponed_start) {
        postponed->size -= c->postponed_start;
        memmove(postponed->data, postponed->data + c->postponed_start, postponed->size);
        c->postponed_start = 0;
    }
    bytes_put(postponed, header);
    bytes_put(postponed, payload);
    return bytes_check(postponed, err);
}

int connection_pour(struct connection *c, uint64_t size, const struct consumer *consumer,
                    struct error *err)
{
    uint8_t piece[POURED_PIECE];
    int result = 0;
    for (uint64_t done = 0, moved; done < size; done += moved) {
        moved = min_u64(size - done, sizeof piece);
        TRY(connection_read(c, piece, moved, err));
        result = result ? result : consumer->take(consumer->context, span_at(piece, moved), err);
    }
    return result;
}

static int take_piece(void *context, struct span piece, struct error *err)
{
    return connection_write(context, piece, err);
}

static ssize_t take_file(void *context, int fd, uint64_t offset, size_t size)
{
    struct connection *c = context;
    struct error ignored; /* Sending the copy instead meets the same trouble, and reports it. */
    off_t from = (off_t)offset;
    if (c->session || c->copies || size <= sizeof c->out || connection_flush(c, &ignored) != 0)
        return 0;
    ssize_t sent = sendfile(c->fd, fd, &from, size);
    if (sent < 0 && errno == EAGAIN && wait_fd(c->fd, POLLOUT, clock_ms() + 1000, &ignored) == 0)
        sent = sendfile(c->fd, fd, &from, size);
    c->sent += sent > 0 ? (uint64_t)sent : 0;
    return sent;
}

int connection_write_range(struct connection *c, struct source *source, uint64_t size,
                           uint64_t offset, struct error *err)
{
    int result =
        source_pour(source, size, offset, &(struct consumer){take_piece, take_file, c}, err);
    c->torn |= result != 0;
    return result;
}

void connection_linger(struct connection *c)
{
    struct error ignored;
    uint64_t deadline = clock_ms() + LINGER_MS;
    c->silence_ms = LINGER_MS;
    if (connection_flush(c, &ignored) == 0 && shutdown(c->fd, SHUT_WR) == 0)
        while (wait_fd(c->fd, POLLIN, deadline, &ignored) == 0 &&
               recv(c->fd, c->in, sizeof c->in, 0) > 0)
            continue;
}
