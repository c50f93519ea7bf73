/* The way to an object through its redirects, found once for all threads, and again when it has
 * expired. A redirect is kept only from a request without a Range, since some hosts sign it for
 * the range that they were asked for. */
#pragma once

#include "net/http/request.h"

struct route {
    struct target *target;
    char *object; /* Its address. */
    /* Set it to have the next request follow its own redirects, which saves that one a round trip
     * and costs the one after it as much. */
    atomic_bool in_haste;

    pthread_mutex_t mutex;
    char *url;       /* Where the redirects have led so far, or NULL. */
    bool leads_on;   /* That is expected to redirect. */
    uint64_t number; /* Of changes to those two. */
    uint64_t found_at;
    _Atomic uint64_t no_quota_until; /* For another redirect. */
};

/* Takes a zeroed route, which needs closing even after a failure. Shares the target. */
int route_open(struct route *route, struct target *target, const char *object, struct error *err);
void route_close(struct route *route);
/* As request_send(), for a GET that goes wherever the object is now. */
int route_get(struct route *route, struct request request, struct attempt *attempt,
              struct answer *answer, struct error *err);
