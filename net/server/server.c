#include "net/server/server.h"

#include <poll.h>
#include <sys/socket.h>

#include "net/server/session.h"

/* A peer that has not got in counts as this much older, so that strangers displace each other. */
#define STRANGER_HANDICAP_MS 10000

/* Only the accepting thread fills and empties seats. */
struct seat {
    struct server *server;
    struct connection *c; /* NULL: free. */
    pthread_t thread;
    atomic_bool greeted, leaving, done;
};

struct server {
    struct service *service;
    struct tls *tls;
    struct seat *seats;
    size_t seat_count;
};

static void *serve_seat(void *argument)
{
    struct seat *seat = argument;
    interrupt_set(interrupt_on_flag(&seat->leaving));
    session_run(seat->server->service, seat->c, &seat->greeted);
    shutdown(seat->c->fd, SHUT_RDWR);
    seat->done = true;
    return NULL;
}

static void dismiss(struct seat *seat)
{
    seat->leaving = true;
    shutdown(seat->c->fd, SHUT_RDWR);
}

static void clear(struct seat *seat)
{
    pthread_join(seat->thread, NULL);
    connection_free(TAKE(seat->c));
}

static uint64_t last_activity(const struct seat *seat)
{
    return seat->c->active_at + (seat->greeted ? STRANGER_HANDICAP_MS : 0);
}

/* Clears the seats whose session is over. Gives a free seat, or else the most idle. */
static struct seat *best_seat(struct server *server)
{
    struct seat *best = server->seats;
    for (struct seat *seat = server->seats; seat < server->seats + server->seat_count; seat++) {
        if (seat->c && seat->done)
            clear(seat);
        if (best->c && (!seat->c || last_activity(seat) < last_activity(best)))
            best = seat;
    }
    return best;
}

static int admit(struct server *server, int fd, struct error *err)
{
    AUTO(connection_free) struct connection *c = NULL;
    TRY(connection_new(fd, server->tls, NULL, UINT64_MAX, &c, err));
    struct seat *seat = best_seat(server);
    if (seat->c) {
        dismiss(seat);
        clear(seat);
    }
    c->active_at = clock_ms();
    *seat = (struct seat){.server = server, .c = c};
    if (thread_start(&seat->thread, serve_seat, seat, err) != 0) {
        seat->c = NULL;
        return -1;
    }
    c = NULL;
    return 0;
}

int server_run(struct service *service, int listener, struct tls *tls, size_t max_connections,
               struct error *err)
{
    struct server server = {service, tls, NULL, max_connections};
    NEW(server.seats, max_connections, err);
    while (wait_fd(listener, POLLIN, clock_ms() + 1000, err) == 0 || err->code == ETIMEDOUT) {
        int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        bool exhausted = fd < 0 ? errno != EAGAIN : admit(&server, fd, err) != 0;
        best_seat(&server);
        if (exhausted) /* Of descriptors, threads or memory, which sessions give back as they end.
                        */
            wait_ms(20, err);
    }
    for (struct seat *seat = server.seats; seat < server.seats + max_connections; seat++)
        if (seat->c)
            dismiss(seat);
    for (struct seat *seat = server.seats; seat < server.seats + max_connections; seat++)
        if (seat->c)
            clear(seat);
    free(server.seats);
    return err->code == EINTR ? 0 : -1;
}
