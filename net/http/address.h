/* What an http(s):// or s3:// address says by itself. Nothing here touches the network. */
#pragma once

#include "codec/base/io.h"

bool is_http_url(const char *text); /* Any of the three. */
bool is_s3_url(const char *text);

/* A fingerprint of where the object is. It is the same for every signature of a presigned URL, and
 * for every region in which a bucket is sought. Fails if the address is not one that we take. */
int http_address(const char *location, struct short_text *out, struct error *err);
/* Copies the address without what may be secret in it: its query and its password. */
void http_label(const char *location, char label[PATH_MAX]);
/* Whether two http(s):// addresses have one scheme, host and port. */
bool same_origin(const char *a, const char *b);
