#include "net/http/route.h"

/* With a new destination that does not deliver, before we ask for another. */
enum { PATIENCE_MS = 2000 };

/* One thread's copy of the route, and what it has learnt by using it. */
struct trip {
    char *url;
    uint64_t number, found_at;
    enum { UNTRIED, REDIRECTED, EXPIRED } outcome;
    bool found_here;
};

static void trip_free(struct trip *trip)
{
    free(trip->url);
}

/* Only a redirect was wanted. */
static int decline(void *context, const struct answer *answer, struct error *err)
{
    (void)context, (void)answer, (void)err;
    return ENOUGH;
}

/* Whether a destination's failure means that it is time to start again. Stores differ in the status
 * with which they refuse an old signature, and some redirect to a page about it. */
static bool has_expired(uint64_t found_at, const struct answer *answer, const struct error *err)
{
    if (answer->status / 100 == 4)
        return !answer_is_transient(answer);
    bool at_fault = answer->status ? answer->status >= 300 && !answer->retry_after_ms
                                   : err->code != EINTR && err->code != EAGAIN;
    return at_fault && clock_ms() - found_at >= PATIENCE_MS;
}

/* Takes one step. This is a GET, as a redirect may be signed for its method too. */
static int resolve(struct route *route, struct attempt *attempt, struct error *err)
{
    AUTO_ANSWER struct answer answer = {0};
    struct request request = {.object = route->object, .url = route->url, .accept = decline};
    uint64_t now = clock_ms();
    uint64_t until = route->no_quota_until;
    if (now < until)
        retry_hold(&route->target->retry, until - now);
    if (request_send(route->target, &request, attempt, &answer, err) != 0) {
        if (!answer_is_redirect(&answer)) {
            if (route->url && has_expired(route->found_at, &answer, err))
                free(TAKE(route->url));
            return -1;
        }
        route->no_quota_until = clock_ms() + answer.quota_wait_ms;
        free(route->url);
        route->url = TAKE(answer.location);
    }
    route->leads_on = false;
    route->found_at = clock_ms();
    return 0;
}

/* Of the threads that bring the same news, the first acts on it and the others wait. */
static int consult(struct route *route, struct trip *trip, struct attempt *attempt,
                   struct error *err)
{
    TRY(wait_lock(&route->mutex, clock_ms() + attempt->silence_ms, err));
    AUTO(pthread_mutex_unlock) pthread_mutex_t *held = &route->mutex;
    if (trip->outcome != UNTRIED && trip->number == route->number) {
        if (trip->outcome == EXPIRED)
            free(TAKE(route->url));
        route->leads_on = true;
        route->number++;
    }
    if (route->leads_on) {
        TRY(resolve(route, attempt, err));
        trip->found_here = true;
    }
    trip->number = route->number;
    trip->found_at = route->found_at;
    free(TAKE(trip->url));
    return route->url && !(trip->url = strdup(route->url)) ? fail_memory(err) : 0;
}

static int get_in_haste(struct route *route, struct request request, struct attempt *attempt,
                        struct answer *answer, struct error *err)
{
    unsigned redirects;
    TRY(request_follow(route->target, request, attempt, answer, &redirects, err));
    if (pthread_mutex_trylock(&route->mutex) == 0) { /* Or another thread is finding it out. */
        route->leads_on |= redirects && !route->url;
        pthread_mutex_unlock(&route->mutex);
    }
    return 0;
}

int route_get(struct route *route, struct request request, struct attempt *attempt,
              struct answer *answer, struct error *err)
{
    __attribute__((cleanup(trip_free))) struct trip trip = {0};
    request.object = route->object;
    if (atomic_exchange(&route->in_haste, false))
        return get_in_haste(route, request, attempt, answer, err);
    for (unsigned steps = 0; steps <= MAX_REDIRECTS; steps++) {
        answer_free(answer);
        TRY(consult(route, &trip, attempt, err));
        request.url = trip.url;
        if (request_send(route->target, &request, attempt, answer, err) == 0)
            return 0;
        if (answer_is_redirect(answer))
            route->no_quota_until = clock_ms() + answer->quota_wait_ms;
        if (trip.url && !trip.found_here && has_expired(trip.found_at, answer, err))
            trip.outcome = EXPIRED;
        else if (answer_is_redirect(answer))
            trip.outcome = REDIRECTED;
        else
            return -1;
    }
    return fail_redirects(err);
}

int route_open(struct route *route, struct target *target, const char *object, struct error *err)
{
    pthread_mutex_init(&route->mutex, NULL);
    route->target = target_share(target);
    return (route->object = strdup(object)) ? 0 : fail_memory(err);
}

void route_close(struct route *route)
{
    target_close(route->target);
    free(route->object);
    free(route->url);
}
