/* Level 3 addresses, and their sockets. */
#pragma once

#include "codec/base/io.h"

#define DEFAULT_PORT "4779"

struct endpoint {
    bool tls, unix_socket;
    char host[256], port[8];
    char path[PATH_MAX]; /* Of the socket and absolute, or on the server without slashes around it.
                          */
};

bool is_level3_url(const char *text);
/* hurray://HOST[:PORT][/PATH], hurrays://... or hurray+unix://PATH. A relative PATH starts at
 * the working directory of now. */
int endpoint_parse(const char *url, struct endpoint *out, struct error *err);
/* Copies a Level 3 address without what may be secret in it: a query, or a password. */
void endpoint_label(const char *url, char label[PATH_MAX]);

struct sockaddr;
bool is_loopback(const struct sockaddr *address);

/* Both give non-blocking sockets. A peer that cannot be reached is ECONNRESET or ETIMEDOUT. */
int endpoint_connect(const struct endpoint *endpoint, uint64_t timeout_ms, int *fd,
                     struct error *err);
/* Refuses any address that other machines can reach unless `may_be_public`. Replaces port 0. */
int endpoint_listen(struct endpoint *endpoint, bool may_be_public, int *fd, struct error *err);
