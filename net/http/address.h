/* What an http(s)://, s3:// or hf:// address says by itself. Nothing here touches the network. */
#pragma once

#include "codec/base/io.h"

bool is_http_url(const char *text); /* Any of the four. */
bool is_s3_url(const char *text);
bool is_hub_url(const char *text);
/* What follows the bucket and its slash, which may be nothing. */
const char *s3_key(const char *location);

/* A fingerprint of where the object is. It is the same for every signature of a presigned URL, and
 * for every region in which a bucket is sought. Fails if the address is not one that we take. Not
 * for hf://. */
int http_address(const char *location, struct short_text *out, struct error *err);
/* The same for an s3:// address whose endpoint is known. That is NULL for Amazon's. */
int s3_address(const char *location, const char *endpoint, struct short_text *out,
               struct error *err);
/* Copies the address without what may be secret in it: its query and its password. */
void http_label(const char *location, char label[PATH_MAX]);
/* Whether two http(s):// addresses have one scheme, host and port. */
bool same_origin(const char *a, const char *b);

/* Appends the path of an http(s):// address, and a newline. */
int address_put_path(struct bytes *out, const char *location, struct error *err);
/* The last name in the path of an http(s):// or s3:// address, as a file would have it. */
int address_file_name(const char *location, char name[PATH_MAX], struct error *err);
/* Appends the address of `path` in the same folder, with the same query. Fails if that query is
 * signed for the one object. */
int address_beside(const char *location, const char *path, struct bytes *out, struct error *err);
/* Gives the URL to which a link on the page at `base` leads. The caller frees it. */
int address_resolve(const char *base, struct span link, char **out, struct error *err);

/* Each appends `text` with every character escaped that means something in a URL, and a NUL outside
 * the size. The second leaves slashes. */
void put_escaped(struct bytes *out, struct span text);
void put_escaped_path(struct bytes *out, struct span text);
/* The reverse. The result may have NULs in it. */
void put_unescaped(struct bytes *out, struct span text);
