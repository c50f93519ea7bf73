/* What to ask for, and with which credentials: an http(s):// or s3:// address, worked out. */
#pragma once

#include <curl/curl.h>

#include "net/wire/tls.h"

struct target {
    char *url;
    char *ca, *cert, *key;      /* Absolute paths, or NULL. */
    char *signature, *key_pair; /* For libcurl's SigV4, or NULL. */
    char *secret_header;        /* A bearer or session token, or NULL. */
};

bool is_http_url(const char *text);
int target_init(struct target *target, const char *location, const struct credentials *credentials,
                struct error *err);
void target_free(struct target *target);

/* Sets a request up for `url`, which may be where a redirect led. Only the scheme, host and port of
 * the address that the user gave get credentials. Adds to `headers`. */
int target_apply(const struct target *target, const char *url, CURL *request,
                 struct curl_slist **headers, struct error *err);
int add_header(struct curl_slist **headers, const char *line, struct error *err);
