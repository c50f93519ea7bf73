/* The way to an object through its redirects, found once for all threads, and again when it has
 * expired. A redirect is taken only from a request without a Range, since some hosts sign it for
 * the range that they were asked for. */
#pragma once

#include "net/http/request.h"

struct route {
    struct target target;
    pthread_mutex_t mutex;
    char *url;       /* Where the redirects have led so far, or NULL. */
    bool leads_on;   /* That is expected to redirect. */
    uint64_t number; /* Of changes to those two. */
    uint64_t found_at;
    _Atomic uint64_t no_quota_until; /* For another redirect. */
};

/* As target_open(). */
int route_open(struct route *route, const char *location, const struct credentials *credentials,
               uint64_t timeout_ms, struct error *err);
void route_close(struct route *route);
/* As request_send(), for a GET that goes wherever the object is now. */
int route_get(struct route *route, struct request request, struct attempt *attempt,
              struct answer *answer, struct error *err);
