/* One ranged GET, with its redirects. Trouble that is worth a retry is ECONNRESET or ETIMEDOUT. */
#pragma once

#include "codec/volume/volume.h"
#include "net/http/target.h"

struct get {
    struct extent range;
    const char *if_match; /* Or NULL. */
    uint64_t silence_ms;
    uint8_t *out; /* Takes the body of a partial answer. */
    /* Optional: takes the body if the server ignores the range. */
    int (*take_whole)(void *context, struct span piece, struct error *);
    void *context;

    long status;       /* 200, 206 or 416. */
    uint64_t received; /* At least one byte of a partial answer, at most the range. */
    uint64_t total;    /* The size of the whole object. */
    char etag[256], modified[64];
};

/* Starts at `*url`, and leaves there the address that answered. */
int http_get(CURL *request, const struct target *target, char **url, struct get *get,
             struct error *err);
