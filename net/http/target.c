#include "net/http/target.h"

#include "net/http/address.h"

static int open_http(struct target *target, const char *location, const char *token_file,
                     struct error *err)
{
    if (!(target->url = strdup(location)))
        return fail_memory(err);
    return token_file ? bearer_read(&target->bearer, token_file, err) : 0;
}

/* libcurl opens these files later, when the daemon has left its working directory. */
static int set_path(char **absolute, const char *path, struct error *err)
{
    return path && !(*absolute = realpath(path, NULL)) ? fail_errno(err, "%s", path) : 0;
}

int target_open(const char *location, const struct credentials *credentials, uint64_t timeout_ms,
                struct target **out, struct error *err)
{
    NEW(*out, 1, err);
    struct target *target = target_share(*out);
    bearer_init(&target->bearer);
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return fail(err, EIO, "cannot set up libcurl");
    target->retry.timeout_ms = timeout_ms;
    TRY(http_address(location, &(struct short_text){0}, err));
    TRY(is_s3_url(location) ? s3_open(location, timeout_ms, &target->s3, err)
                            : open_http(target, location, credentials->token_file, err));
    const char *usual_ca =
        target->s3 ? target->s3->keyring.profile.values[AWS_CA_BUNDLE] : variable("SSL_CERT_FILE");
    TRY(set_path(&target->ca, credentials->ca ? credentials->ca : usual_ca, err));
    TRY(set_path(&target->cert, credentials->cert, err));
    return set_path(&target->key, credentials->key, err);
}

struct target *target_share(struct target *target)
{
    target->owners++;
    return target;
}

void target_close(struct target *target)
{
    if (!target || --target->owners)
        return;
    channels_free(&target->channels);
    free(target->url);
    s3_close(target->s3);
    bearer_free(&target->bearer);
    free(target->ca);
    free(target->cert);
    free(target->key);
    free(target);
}

static int add_credentials(struct target *target, const struct aim *aim, struct channel *channel,
                           struct error *err)
{
    curl_easy_setopt(channel->transfer, CURLOPT_SSLCERT, target->cert);
    curl_easy_setopt(channel->transfer, CURLOPT_SSLKEY, target->key);
    if (target->s3)
        return s3_sign(target->s3, aim->region, aim->digest, aim->deadline, channel, err);
    return bearer_send(&target->bearer, channel, err);
}

int target_aim(struct target *target, const struct aim *aim, struct channel *channel,
               struct error *err)
{
    AUTO_BYTES struct bytes text = {0};
    CURL *transfer = channel->transfer;
    if (target->s3)
        s3_put_url(target->s3, aim->object, aim->region, &text);
    else
        bytes_printf(&text, "%s", aim->object ? aim->object : target->url);
    if (aim->query)
        bytes_printf(&text, "?%s", aim->query);
    TRY(bytes_check(&text, err));

    const char *own = (const char *)text.data;
    const char *home = target->s3 ? own : target->url;
    const char *url = aim->url ? aim->url : own;
    bool secure = strncasecmp(home, "https:", 6) == 0;
    if (curl_easy_setopt(transfer, CURLOPT_URL, url) ||
        curl_easy_setopt(transfer, CURLOPT_PROTOCOLS_STR, secure ? "https" : "http,https") ||
        (target->ca && curl_easy_setopt(transfer, CURLOPT_CAINFO, target->ca)))
        return fail(err, EINVAL, "libcurl refuses the address");
    curl_easy_setopt(transfer, CURLOPT_PATH_AS_IS, (long)(target->s3 != NULL));
    return url == home || same_origin(url, home) ? add_credentials(target, aim, channel, err) : 0;
}
