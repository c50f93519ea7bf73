/* A bearer token, for any number of threads. One from a file is read again when the server refuses
 * it, so a mount outlives it if another program renews the file. No error quotes it. */
#pragma once

#include "codec/base/bytes.h"
#include "net/http/channel.h"

/* Zero it, and call bearer_init(). */
struct bearer {
    char *path; /* Absolute, or NULL. */
    pthread_mutex_t mutex;
    struct bytes token;
    uint64_t number; /* Of changes to that. */
};

void bearer_init(struct bearer *bearer);
void bearer_free(struct bearer *bearer);
/* Both take the token as editors and shells leave it: perhaps with a byte order mark, blanks and
 * line ends. An empty one is none. */
int bearer_set(struct bearer *bearer, const char *token, struct error *err);
int bearer_read(struct bearer *bearer, const char *path, struct error *err);

bool bearer_is_set(struct bearer *bearer);
/* Adds the header to the channel's request, if there is a token. */
int bearer_send(struct bearer *bearer, struct channel *channel, struct error *err);
/* Take the number before a request. If the server refuses that, the second tells whether there is a
 * newer token to try. */
uint64_t bearer_number(struct bearer *bearer);
bool bearer_renew(struct bearer *bearer, uint64_t refused);
