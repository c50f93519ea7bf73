#include "net/http/s3.h"

#include <stdio.h>

#include "net/http/address.h"

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define EMPTY_DIGEST "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

int s3_open(const char *location, uint64_t timeout_ms, struct s3 **out, struct error *err)
{
    NEW(*out, 1, err);
    struct s3 *s3 = *out;
    pthread_mutex_init(&s3->mutex, NULL);
    if (!(s3->location = strdup(location)))
        return fail_memory(err);
    TRY(keyring_open(&s3->keyring, timeout_ms, err));
    const char *region = s3->keyring.profile.values[AWS_REGION];
    if (!s3_set_region(s3, region ? region : "us-east-1"))
        return fail(err, EINVAL, "'%s' is not the name of a region", region);
    return 0;
}

void s3_close(struct s3 *s3)
{
    if (!s3)
        return;
    keyring_close(&s3->keyring);
    free(s3->location);
    free(s3);
}

struct short_text s3_region(struct s3 *s3)
{
    LOCK(&s3->mutex);
    return s3->region;
}

/* The name may be a server's, and becomes part of the host that gets our token. */
bool s3_set_region(struct s3 *s3, const char *name)
{
    size_t size = strspn(name, HOST_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ_");
    if (!size || name[size] || size >= sizeof s3->region.text)
        return false;
    LOCK(&s3->mutex);
    memcpy(s3->region.text, name, size + 1);
    return true;
}

void s3_put_url(const struct s3 *s3, const char *location, const char *region, struct bytes *out)
{
    AUTO_BYTES struct bytes escaped = {0};
    struct span rest = span_of((location ? location : s3->location) + strlen("s3://"));
    put_escaped(&escaped, span_split(&rest, '/'));
    bytes_printf(&escaped, "/");
    put_escaped_path(&escaped, rest);
    if ((out->failed |= escaped.failed))
        return;
    const char *endpoint = s3->keyring.profile.values[AWS_ENDPOINT];
    const char *path = (const char *)escaped.data;
    size_t plain = strspn(path, HOST_CHARACTERS);
    if (endpoint)
        bytes_printf(out, "%s%s%s", endpoint, span_ends_with(span_of(endpoint), "/") ? "" : "/",
                     path);
    else if (path[plain] == '/')
        bytes_printf(out, "https://%.*s.s3.%s.amazonaws.com%s", (int)plain, path, region,
                     path + plain);
    else /* No certificate covers this bucket's name as a host. */
        bytes_printf(out, "https://s3.%s.amazonaws.com/%s", region, path);
}

int s3_sign(struct s3 *s3, const char *region, const char *digest, uint64_t deadline,
            struct channel *channel, struct error *err)
{
    AUTO_KEYS struct keys keys = {0};
    char scope[sizeof s3->region.text + 16];
    TRY(keyring_get(&s3->keyring, deadline, &keys, err));
    if (!keys.id)
        return 0;
    snprintf(scope, sizeof scope, "aws:amz:%s:s3", region);
    if (curl_easy_setopt(channel->transfer, CURLOPT_AWS_SIGV4, scope) ||
        curl_easy_setopt(channel->transfer, CURLOPT_USERNAME, keys.id) ||
        curl_easy_setopt(channel->transfer, CURLOPT_PASSWORD, keys.secret))
        return fail(err, EIO, "libcurl cannot sign the request");
    TRY(channel_add_header(channel, err, "x-amz-content-sha256: %s",
                           digest ? digest : EMPTY_DIGEST));
    return keys.token ? channel_add_header(channel, err, "x-amz-security-token: %s", keys.token)
                      : 0;
}
