/* The keys that sign requests to S3, kept fresh for any number of threads. They come from a
 * profile or its credential_process, and never from a metadata service. */
#pragma once

#include <time.h>

#include "codec/base/wait.h"
#include "net/http/profile.h"

struct keys {
    char *id, *secret, *token; /* Without an `id`, we are anonymous. The token is optional. */
    time_t expires;            /* 0 if nobody said. */
};

#define AUTO_KEYS __attribute__((cleanup(keys_free)))

void keys_free(struct keys *keys);
/* Reads what a credential_process has printed. The error quotes none of it. */
int keys_parse(struct span output, struct keys *out, struct error *err);

struct keyring {
    struct profile profile;
    uint64_t timeout_ms;
    atomic_bool refused; /* Set it when the store finds the keys too old. */

    pthread_mutex_t mutex;
    struct keys keys;
    time_t fetched_at, renew_at;
    struct error failure; /* Of the last renewal; its code is 0 if that worked. */
};

/* Takes a zeroed keyring, which needs closing even after a failure. */
int keyring_open(struct keyring *keyring, uint64_t timeout_ms, struct error *err);
void keyring_close(struct keyring *keyring);
/* Copies the keys, after renewing them if that is due. Waits for another thread that is doing so
 * until `deadline`. Fails with EAGAIN while they have expired and cannot be renewed. */
int keyring_get(struct keyring *keyring, uint64_t deadline, struct keys *out, struct error *err);
