#include "net/client/lease.h"

#include <poll.h>

#include "net/wire/conventions.h"

#define KEEPALIVE_MS 5000
#define LOOK_INTERVAL_MS 500

enum { PIPELINE_DEPTH = 64 };

/* An empty source, since grafts pass sources on. */
struct claim {
    struct source source;
    struct lease *lease;
    struct claim *next, **link;
    size_t size;
    uint8_t name[]; /* GENERATION/ID */
};

static void unlink_claim(struct claim *claim)
{
    LOCK(&claim->lease->mutex);
    *claim->link = claim->next;
    if (claim->next)
        claim->next->link = claim->link;
    claim->lease->is_outdated = true;
}

static void claim_close(struct source *source)
{
    struct claim *claim = (struct claim *)source;
    unlink_claim(claim);
    lease_close(claim->lease);
    free(claim);
}

static const struct source_ops claim_ops = {.close = claim_close};

static void link_claim(struct lease *lease, struct claim *claim)
{
    LOCK(&lease->mutex);
    lease->owners++;
    claim->lease = lease;
    claim->link = &lease->claims;
    claim->next = lease->claims;
    if (claim->next)
        claim->next->link = &claim->next;
    lease->claims = claim;
}

int lease_claim(struct lease *lease, struct volume *volume, struct span generation, struct span id,
                struct error *err)
{
    size_t size = generation.size + 1 + id.size;
    struct claim *claim = allocate_zeroed(1, sizeof *claim + size);
    if (!claim)
        return fail_memory(err);
    source_init(&claim->source, &claim_ops, 0);
    claim->size = size;
    memcpy(claim->name, generation.data, generation.size);
    claim->name[generation.size] = '/';
    if (id.size)
        memcpy(claim->name + generation.size + 1, id.data, id.size);
    link_claim(lease, claim);
    TRY(volume_add_source(volume, &claim->source, &(uint32_t){0}, err));
    return chore_start(&lease->upkeep, err);
}

static int copy_claims(struct lease *lease, struct bytes *names, struct error *err)
{
    LOCK(&lease->mutex);
    lease->is_outdated = false;
    for (const struct claim *claim = lease->claims; claim; claim = claim->next)
        bytes_counted(names, span_at(claim->name, claim->size), 4);
    return bytes_check(names, err);
}

static int tell_and_wait(struct connection *c, const char *key, struct error *err)
{
    uint32_t stream = client_new_streams(c, 1);
    TRY(client_tell(c, stream, key, span_of(""), err));
    return client_receive_nothing(c, stream, err);
}

static int tell_claims(struct connection *c, void *context, struct error *err)
{
    struct lease *lease = context;
    AUTO_BYTES struct bytes names = {0};
    if (c->has_holds && !lease->is_outdated)
        return tell_and_wait(c, HOLD_KEY, err);
    TRY(copy_claims(lease, &names, err));
    for (struct cursor in = {bytes_span(&names), false}; in.rest.size;) {
        uint32_t stream = client_new_streams(c, PIPELINE_DEPTH);
        uint32_t count = 0;
        for (; count < PIPELINE_DEPTH && in.rest.size; count++)
            TRY(client_tell(c, stream + count, HOLD_KEY, cursor_counted(&in, 4), err));
        for (uint32_t i = 0; i < count; i++)
            TRY(client_receive_nothing(c, stream + i, err));
    }
    c->has_holds = true;
    return tell_and_wait(c, RELEASE_KEY, err);
}

static bool has_claims(struct lease *lease)
{
    LOCK(&lease->mutex);
    return lease->claims;
}

/* Between messages, there is something to read only if the connection has ended. */
static bool needs_telling(struct lease *lease)
{
    struct pollfd watched = {.fd = lease->c ? lease->c->fd : -1, .events = POLLIN};
    if (!lease->c)
        return has_claims(lease);
    return !lease->c->has_holds || lease->is_outdated || poll(&watched, 1, 0) > 0 ||
           clock_ms() >= lease->told_at + KEEPALIVE_MS;
}

/* Readers are told what is wrong with the link when they need it. */
static uint64_t keep_up(void *context)
{
    struct lease *lease = context;
    struct error ignored;
    if (wait_lock(&lease->talking, UINT64_MAX, &ignored) != 0)
        return LOOK_INTERVAL_MS;
    AUTO(pthread_mutex_unlock) pthread_mutex_t *held = &lease->talking;
    if (!needs_telling(lease))
        return LOOK_INTERVAL_MS;
    lease->told_at = clock_ms();
    return lease_call(lease, tell_claims, lease, &ignored) ? KEEPALIVE_MS : LOOK_INTERVAL_MS;
}

int lease_new(struct peer *peer, struct lease **out, struct error *err)
{
    struct lease *lease;
    NEW(lease, 1, err);
    lease->owners = 1;
    lease->peer = peer_share(peer);
    lease->retry.timeout_ms = peer->retry.timeout_ms;
    pthread_mutex_init(&lease->talking, NULL);
    pthread_mutex_init(&lease->mutex, NULL);
    chore_init(&lease->upkeep, keep_up, lease);
    *out = lease;
    return 0;
}

/* Without this the server would wait a minute for us to come back. */
static void say_goodbye(struct connection *c)
{
    struct error ignored;
    c->silence_ms = 0;
    if (client_tell(c, client_new_streams(c, 1), RELEASE_KEY, span_of(""), &ignored) == 0)
        connection_flush(c, &ignored);
}

void lease_close(struct lease *lease)
{
    if (!lease || --lease->owners)
        return;
    chore_stop(&lease->upkeep);
    if (lease->c)
        say_goodbye(lease->c);
    connection_free(lease->c);
    peer_close(lease->peer);
    free(lease);
}

int lease_begin_listing(struct lease *lease, struct error *err)
{
    TRY(wait_lock(&lease->talking, UINT64_MAX, err));
    lease->had_claims = has_claims(lease);
    return 0;
}

/* A server that holds nothing for us needs no connection apart. */
void lease_end_listing(struct lease *lease)
{
    if (lease->c && !lease->c->has_holds && !has_claims(lease))
        peer_take_back(lease->peer, TAKE(lease->c));
    if (lease->c && !lease->had_claims)
        lease->c->has_holds = true;
    lease->told_at = clock_ms();
    pthread_mutex_unlock(&lease->talking);
}

int lease_call(struct lease *lease, exchange *run, void *context, struct error *err)
{
    return peer_call_apart(lease->peer, &lease->retry, &lease->c, run, context, err);
}
