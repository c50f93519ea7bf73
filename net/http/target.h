/* The object that the user named, and what every request for it shares. */
#pragma once

#include "codec/source/retry.h"
#include "net/http/s3.h"
#include "net/wire/tls.h"

struct target {
    struct short_text address; /* As from http_address(). */
    char *url;                 /* Either this, */
    struct s3 *s3;             /* or this. */
    struct bytes bearer;       /* A token, or empty. */
    char *ca, *cert, *key;     /* Absolute paths, or NULL. */

    struct channels channels;
    struct retry retry;
    atomic_bool has_worked; /* Some request has succeeded. */
};

#define AUTO_TARGET __attribute__((cleanup(target_close)))

/* Takes a zeroed target, which needs closing even after a failure. Sends nothing. */
int target_open(struct target *target, const char *location, const struct credentials *credentials,
                uint64_t timeout_ms, struct error *err);
void target_close(struct target *target);

struct aim {
    const char *url;   /* Where a redirect led, or NULL for the object's own address. */
    const char *query; /* To add to that address, or NULL. */
    const char *region, *digest;
    uint64_t deadline; /* These three are for s3_sign(). */
};

/* Points a channel at the object. Only the scheme, host and port of its own address get
 * credentials, and what began as HTTPS stays so. */
int target_aim(struct target *target, const struct aim *aim, struct channel *channel,
               struct error *err);
