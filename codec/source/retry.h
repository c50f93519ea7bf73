/* Repeats an attempt that the network broke, with backoff, until it works or has got nowhere for
 * the whole timeout. An attempt has no deadline of its own: only silence ends it, so a slow link is
 * never late. */
#pragma once

#include "codec/source/source.h"

/* Shared by all attempts on one peer. Zero it and set `timeout_ms`. */
struct retry {
    uint64_t timeout_ms;
    _Atomic uint64_t expired_at; /* When an attempt last used all its time; 0 after a success. */
    _Atomic uint64_t held_until;
    _Atomic uint64_t retries;
    atomic_bool failing;
};

struct attempt {
    void *context;
    uint64_t silence_ms; /* How long to put up with a peer that sends nothing, */
    uint64_t timeout_ms; /* and with one that only shows that it is alive. */

    /* What an attempt that fails may report. */
    bool made_headway;  /* It got something that the next one need not ask for again. */
    bool peer_is_busy;  /* The link works, and the same question may get a better answer. */
    bool timeout_spent; /* No time is left for another. */
};

/* Repeats `run` while it fails with ECONNRESET or ETIMEDOUT, or finds the peer busy. Time running
 * out is ETIMEDOUT. */
int retry_run(struct retry *retry, int (*run)(struct attempt *, struct error *), void *context,
              struct error *err);
/* Starts no attempt on any thread for so long. One that cannot wait for that fails at once. */
void retry_hold(struct retry *retry, uint64_t duration_ms);
/* The terms of one attempt, for a caller that does not repeat it. */
struct attempt attempt_within(uint64_t timeout_ms, void *context);
/* Adds "connection" to status.json. */
int retry_describe(struct retry *retry, json_t *status, struct error *err);
