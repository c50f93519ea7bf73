/* TLS 1.3 through OpenSSL: with certificates, or with a key that both ends have. */
#pragma once

#include <openssl/ssl.h>

#include "codec/base/bytes.h"

/* Paths of files, or NULL. No secret is ever given on a command line. */
struct credentials {
    const char *ca; /* Who vouches for the peer. A client's default is the system's list. */
    const char *cert, *key;
    const char *psk_file;
    const char *token_file; /* A bearer token, for HTTP only. */
};

struct tls;

int tls_new(const struct credentials *credentials, bool server, struct tls **out,
            struct error *err);
void tls_free(struct tls *tls);
/* A client passes the `host` that the certificate must name; a server passes NULL. */
int tls_begin(struct tls *tls, int fd, const char *host, SSL **out, struct error *err);
/* Explains a failed call: ECONNRESET if the link broke, EACCES if one end refused the other. */
int tls_failure(SSL *session, int ssl_error, struct error *err);

/* Reads a file that holds a secret, without the white space at its end. */
int read_secret(const char *path, struct bytes *out, struct error *err);
