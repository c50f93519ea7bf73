/* What the connections of one server share. */
#pragma once

#include "net/rdma/fabric.h"
#include "net/server/listing.h"

enum request_kind {
    REQUEST_ITEM,
    REQUEST_RANGE,
    REQUEST_LISTING,
    REQUEST_HOLD,
    REQUEST_PUT,
    REQUEST_REMOVE,
    REQUEST_KINDS,
};

struct counters {
    _Atomic uint64_t connections, connections_ever;
    _Atomic uint64_t requests[REQUEST_KINDS];
    _Atomic uint64_t refusals, errors, uploads, removals;
    _Atomic uint64_t sent, received;
};

struct service {
    struct library *library;
    struct listings listings;
    struct fabric *fabric;    /* Or NULL. */
    bool trusts_everyone;     /* Clients have shown a key, or nobody cares. */
    uint64_t transcode_limit; /* Memory for all transcoding at one time. */
    _Atomic uint64_t transcoding;
    struct counters counters;

    /* Takes a priority of syslog(3). Optional. */
    void (*log)(int priority, const char *format, ...) PRINTF_LIKE(2);
    _Atomic uint64_t log_busy_until, last_logged, unlogged;
};

/* Counts and logs a refusal or an error. A flood of them is not logged in full. */
void service_note_failure(struct service *service, const char *client, const char *what,
                          const struct error *problem);
