/* Repeats an attempt that the network broke, with backoff, until it works or time is up. */
#pragma once

#include "codec/source/source.h"

/* Shared by all attempts on one peer. Zero it and set `timeout_ms`. */
struct retry {
    uint64_t timeout_ms;
    _Atomic uint64_t expired_at; /* When an attempt last used all its time; 0 after a success. */
    _Atomic uint64_t retries;
    atomic_bool failing;
};

/* An attempt is repeated if it fails with ECONNRESET or ETIMEDOUT. Time running out is ETIMEDOUT.
 */
int retry_run(struct retry *retry, int (*attempt)(void *context, struct error *), void *context,
              struct error *err);
/* How long one attempt should put up with a silent peer. */
uint64_t retry_silence_ms(const struct retry *retry);
int retry_describe(struct retry *retry, json_t *status, struct error *err);
