/* An object in S3: its URL in whichever region its bucket turns out to be, and the signing. */
#pragma once

#include "net/http/channel.h"
#include "net/http/keyring.h"

struct s3 {
    struct keyring keyring;
    char *location;
    pthread_mutex_t mutex;
    struct short_text region;
};

/* `*out` needs closing even after a failure. */
int s3_open(const char *location, uint64_t timeout_ms, struct s3 **out, struct error *err);
void s3_close(struct s3 *s3);

/* The one in which the bucket is sought now. */
struct short_text s3_region(struct s3 *s3);
/* Uses this region from now on. Returns false if it is not the name of one. */
bool s3_set_region(struct s3 *s3, const char *name);
/* `location` is another s3:// address in the same bucket, or NULL. */
void s3_put_url(const struct s3 *s3, const char *location, const char *region, struct bytes *out);
/* Has the channel's request signed, if there are keys. `digest` is the SHA-256 of its body in
 * hexadecimal, or NULL if it has none. Waits for new keys until `deadline`. */
int s3_sign(struct s3 *s3, const char *region, const char *digest, uint64_t deadline,
            struct channel *channel, struct error *err);
