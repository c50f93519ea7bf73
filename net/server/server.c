#include "net/server/server.h"

#include <poll.h>
#include <sys/socket.h>

#include "net/server/session.h"

/* A peer that has not got in counts as this much older, so that strangers displace each other. */
#define STRANGER_HANDICAP_MS 10000
#define GREETING_MS 10000

/* A connection and its thread. Only the accepting thread fills and empties these. */
struct slot {
    struct server *server;
    struct connection *c; /* NULL: free. */
    pthread_t thread;
    uint64_t arrived_at;
    atomic_bool greeted, stopping, done;
};

struct server {
    struct service *service;
    struct tls *tls;
    struct slot *slots, *end;
};

static bool must_end(void *context)
{
    const struct slot *slot = context;
    return slot->stopping || (!slot->greeted && clock_ms() - slot->arrived_at >= GREETING_MS);
}

static void *run_session(void *argument)
{
    struct slot *slot = argument;
    interrupt_set((struct interrupt){must_end, slot});
    session_run(slot->server->service, slot->c, &slot->greeted);
    shutdown(slot->c->fd, SHUT_RDWR);
    slot->done = true;
    return NULL;
}

static void disconnect(struct slot *slot)
{
    slot->stopping = true;
    shutdown(slot->c->fd, SHUT_RDWR);
}

static void join_and_free(struct slot *slot)
{
    pthread_join(slot->thread, NULL);
    connection_free(TAKE(slot->c));
}

static uint64_t last_activity(const struct slot *slot)
{
    return slot->c->active_at + (slot->greeted ? STRANGER_HANDICAP_MS : 0);
}

static void join_finished(struct server *server)
{
    for (struct slot *slot = server->slots; slot < server->end; slot++)
        if (slot->c && slot->done)
            join_and_free(slot);
}

static struct slot *free_or_most_idle(const struct server *server)
{
    struct slot *best = server->slots;
    for (struct slot *slot = server->slots; slot < server->end && best->c; slot++)
        if (!slot->c || last_activity(slot) < last_activity(best))
            best = slot;
    return best;
}

static int admit(struct server *server, int fd, struct error *err)
{
    AUTO(connection_free) struct connection *c = NULL;
    TRY(connection_new(fd, server->tls, NULL, UINT64_MAX, &c, err));
    struct slot *slot = free_or_most_idle(server);
    if (slot->c) {
        disconnect(slot);
        join_and_free(slot);
    }
    c->active_at = clock_ms();
    *slot = (struct slot){.server = server, .c = c, .arrived_at = c->active_at};
    if (thread_start(&slot->thread, run_session, slot, err) != 0) {
        slot->c = NULL;
        return -1;
    }
    c = NULL;
    return 0;
}

int server_run(struct service *service, int listener, struct tls *tls, size_t max_connections,
               struct error *err)
{
    struct server server = {service, .tls = tls};
    NEW(server.slots, max_connections, err);
    server.end = server.slots + max_connections;
    for (bool ready; wait_ready(listener, POLLIN, clock_ms() + 1000, &ready, err) == 0;) {
        join_finished(&server);
        if (!ready)
            continue;
        int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        /* Descriptors, threads or memory have run out, which sessions give back as they end. */
        if (fd < 0 ? errno != EAGAIN : admit(&server, fd, err) != 0)
            wait_ms(20, err);
    }
    for (struct slot *slot = server.slots; slot < server.end; slot++)
        if (slot->c)
            disconnect(slot);
    for (struct slot *slot = server.slots; slot < server.end; slot++)
        if (slot->c)
            join_and_free(slot);
    free(server.slots);
    return err->code == EINTR ? 0 : -1;
}
