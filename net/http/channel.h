/* Connections that are kept alive, each carrying one transfer at a time. */
#pragma once

#include <curl/curl.h>

#include "codec/base/wait.h"

enum { MAX_CONNECTIONS = 24 };

struct channel {
    CURL *transfer;
    struct curl_slist *headers;
    CURLM *driver; /* Holds the connection. */
};

/* The idle ones. Zero it. */
struct channels {
    struct channel *_Atomic idle[2 * MAX_CONNECTIONS];
};

/* Gives a channel whose transfer has the options that all share, and no others. */
int channel_take(struct channels *channels, struct channel **out, struct error *err);
void channel_give_back(struct channels *channels, struct channel *channel);
void channels_free(struct channels *channels);

PRINTF_LIKE(3)
int channel_add_header(struct channel *channel, struct error *err, const char *format, ...);
/* Runs the transfer, however long it takes. Fails with ETIMEDOUT if nothing moves for `silence_ms`,
 * and with ECONNRESET if the link breaks. */
int channel_run(struct channel *channel, uint64_t silence_ms, struct error *err);
