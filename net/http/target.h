/* The server that the user named, and what every request to it shares. */
#pragma once

#include "codec/source/retry.h"
#include "net/http/answer.h"
#include "net/http/bearer.h"
#include "net/http/s3.h"
#include "net/wire/tls.h"

struct target {
    atomic_uint owners;
    char *url;     /* Either this, */
    struct s3 *s3; /* or this. */
    struct bearer bearer;
    char *ca, *cert, *key; /* Absolute paths, or NULL. */
    /* Optional: puts a refusal in this server's own terms, or leaves `err` as it is. */
    void (*explain)(struct target *, const struct answer *, struct error *);

    struct channels channels;
    struct retry retry;
    atomic_bool has_worked; /* Some request has succeeded. */
};

/* For an http(s):// or s3:// address. Sends nothing. `*out` needs closing even after a failure. */
int target_open(const char *location, const struct credentials *credentials, uint64_t timeout_ms,
                struct target **out, struct error *err);
/* Adds an owner, and returns the target. Each owner closes it, and the last one frees it. */
struct target *target_share(struct target *target);
void target_close(struct target *target);
DEFINE_AUTO(target_close)

struct aim {
    const char *object; /* The address of another object on that server, or NULL. */
    const char *query;  /* To add to the object's address, or NULL. */
    const char *url;    /* Where a redirect or a link led instead, or NULL. */
    const char *region, *digest;
    uint64_t deadline; /* These three are for s3_sign(). */
};

/* Points a channel at an object. Only the scheme, host and port of the target's own address get
 * credentials, and what began as HTTPS stays so. */
int target_aim(struct target *target, const struct aim *aim, struct channel *channel,
               struct error *err);
