#include "net/http/target.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

#include "codec/base/io.h"

DEFINE_AUTO(curl_free)
DEFINE_AUTO(curl_url_cleanup)

bool is_http_url(const char *text)
{
    struct span url = span_of(text);
    return span_skip(&url, "http://") || span_skip(&url, "https://") || span_skip(&url, "s3://");
}

PRINTF_LIKE(3) static int set_text(char **text, struct error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(text, format, arguments);
    va_end(arguments);
    if (size < 0)
        *text = NULL;
    return size < 0 ? fail_memory(err) : 0;
}

static const char *variable(const char *name, const char *fallback)
{
    const char *value = secure_getenv(name);
    return value && *value ? value : fallback;
}

static int s3_url(struct target *target, struct span key, const char *region, struct error *err)
{
    const char *endpoint = variable("AWS_ENDPOINT_URL_S3", variable("AWS_ENDPOINT_URL", NULL));
    struct span bucket = span_split(&key, '/');
    AUTO_BYTES struct bytes url = {0};
    if (!bucket.size || !key.size)
        return fail(err, EINVAL, "the address must be s3://BUCKET/KEY");
    if (endpoint)
        bytes_printf(&url, "%s%s%.*s/", endpoint, span_ends_with(span_of(endpoint), "/") ? "" : "/",
                     SPAN_FORMAT(bucket));
    else if (memchr(bucket.data, '.', bucket.size)) /* No certificate covers such a host name. */
        bytes_printf(&url, "https://s3.%s.amazonaws.com/%.*s/", region, SPAN_FORMAT(bucket));
    else
        bytes_printf(&url, "https://%.*s.s3.%s.amazonaws.com/", SPAN_FORMAT(bucket), region);
    for (size_t i = 0; i < key.size; i++)
        bytes_printf(&url, isalnum(key.data[i]) || strchr("-._~/", key.data[i]) ? "%c" : "%%%02X",
                     key.data[i]);
    TRY(bytes_check(&url, err));
    target->url = (char *)TAKE(url.data);
    return 0;
}

/* Only the environment is consulted, never a metadata service. Without keys, ask anonymously. */
static int init_s3(struct target *target, struct span path, struct error *err)
{
    const char *region = variable("AWS_REGION", variable("AWS_DEFAULT_REGION", "us-east-1"));
    const char *id = variable("AWS_ACCESS_KEY_ID", NULL);
    const char *secret = variable("AWS_SECRET_ACCESS_KEY", NULL);
    const char *token = variable("AWS_SESSION_TOKEN", NULL);
    TRY(s3_url(target, path, region, err));
    if (!id != !secret)
        return fail(err, EINVAL,
                    "set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither");
    if (!id)
        return 0;
    TRY(set_text(&target->signature, err, "aws:amz:%s:s3", region));
    TRY(set_text(&target->key_pair, err, "%s:%s", id, secret));
    return token ? set_text(&target->secret_header, err, "x-amz-security-token: %s", token) : 0;
}

static int init_http(struct target *target, const char *location, const char *token_file,
                     struct error *err)
{
    AUTO_BYTES struct bytes token = {0};
    const char *authority = strstr(location, "://") + 3;
    if (memchr(authority, '@', strcspn(authority, "/?#")))
        return fail(err, EINVAL,
                    "a password in the address would show in the process list; use token_file");
    TRY(set_text(&target->url, err, "%s", location));
    if (!token_file)
        return 0;
    TRY(read_secret(token_file, &token, err));
    return set_text(&target->secret_header, err, "Authorization: Bearer %.*s",
                    SPAN_FORMAT(bytes_span(&token)));
}

/* libcurl opens these files later, when the daemon has left its working directory. */
static int set_path(char **absolute, const char *path, struct error *err)
{
    return path && !(*absolute = realpath(path, NULL)) ? fail_errno(err, "%s", path) : 0;
}

int target_init(struct target *target, const char *location, const struct credentials *credentials,
                struct error *err)
{
    struct span path = span_of(location);
    bool s3 = span_skip(&path, "s3://");
    TRY(s3 ? init_s3(target, path, err)
           : init_http(target, location, credentials->token_file, err));
    if (target->secret_header && strpbrk(target->secret_header, "\r\n"))
        return fail(err, EINVAL, "the token has more than one line");
    TRY(set_path(&target->ca,
                 credentials->ca ? credentials->ca
                                 : variable(s3 ? "AWS_CA_BUNDLE" : "SSL_CERT_FILE", NULL),
                 err));
    TRY(set_path(&target->cert, credentials->cert, err));
    return set_path(&target->key, credentials->key, err);
}

void target_free(struct target *target)
{
    free(target->url);
    free(target->ca);
    free(target->cert);
    free(target->key);
    free(target->signature);
    free(target->key_pair);
    free(target->secret_header);
}

static bool same_origin(const char *a, const char *b)
{
    static const CURLUPart parts[] = {CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT};
    AUTO(curl_url_cleanup) CURLU *first = curl_url();
    AUTO(curl_url_cleanup) CURLU *second = curl_url();
    if (!first || !second || curl_url_set(first, CURLUPART_URL, a, 0) ||
        curl_url_set(second, CURLUPART_URL, b, 0))
        return false;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        AUTO(curl_free) char *x = NULL;
        AUTO(curl_free) char *y = NULL;
        if (curl_url_get(first, parts[i], &x, CURLU_DEFAULT_PORT) ||
            curl_url_get(second, parts[i], &y, CURLU_DEFAULT_PORT) || strcasecmp(x, y) != 0)
            return false;
    }
    return true;
}

int add_header(struct curl_slist **headers, const char *line, struct error *err)
{
    struct curl_slist *longer = curl_slist_append(*headers, line);
    if (!longer)
        return fail_memory(err);
    *headers = longer;
    return 0;
}

int target_apply(const struct target *target, const char *url, CURL *request,
                 struct curl_slist **headers, struct error *err)
{
    bool secure = strncasecmp(target->url, "https:", 6) == 0;
    if (curl_easy_setopt(request, CURLOPT_URL, url) ||
        curl_easy_setopt(request, CURLOPT_PROTOCOLS_STR, secure ? "https" : "http,https") ||
        (target->ca && curl_easy_setopt(request, CURLOPT_CAINFO, target->ca)))
        return fail(err, EINVAL, "libcurl refuses the address");
    curl_easy_setopt(request, CURLOPT_PATH_AS_IS, (long)(target->signature != NULL));
    if (strcmp(url, target->url) != 0 && !same_origin(url, target->url))
        return 0;

    curl_easy_setopt(request, CURLOPT_SSLCERT, target->cert);
    curl_easy_setopt(request, CURLOPT_SSLKEY, target->key);
    if (target->signature) {
        curl_easy_setopt(request, CURLOPT_AWS_SIGV4, target->signature);
        curl_easy_setopt(request, CURLOPT_USERPWD, target->key_pair);
        /* The SHA-256 of an empty body. S3 demands the header, and libcurl 7 does not add it. */
        TRY(add_header(headers,
                       "x-amz-content-sha256: "
                       "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
                       err));
    }
    return target->secret_header ? add_header(headers, target->secret_header, err) : 0;
}
