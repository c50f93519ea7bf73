#include "net/http/address.h"

#include <ctype.h>
#include <curl/curl.h>
#include <stdio.h>

#include "codec/base/hash.h"
#include "net/http/hub_address.h"
#include "net/http/profile.h"

DEFINE_AUTO(curl_free)
DEFINE_AUTO(curl_url_cleanup)

/* The parameters of each kind of presigned URL. They count as such only in a query that has both
 * marks, since a name such as "sp" or "Policy" may select the object on another server. */
static const struct signing {
    const char *marks[2], *parameters;
    const char *widening; /* Those with which a signature may cover a folder. */
} signings[] = {
    {{"X-Amz-Signature", "X-Amz-Signature"},
     "X-Amz-Signature&X-Amz-Algorithm&X-Amz-Credential&X-Amz-Date&X-Amz-Expires&"
     "X-Amz-SignedHeaders&X-Amz-Security-Token&X-Amz-S3session-Token&X-Amz-Region-Set&"
     "X-Amz-Content-Sha256",
     ""},
    {{"X-Goog-Signature", "X-Goog-Signature"},
     "X-Goog-Signature&X-Goog-Algorithm&X-Goog-Credential&X-Goog-Date&X-Goog-Expires&"
     "X-Goog-SignedHeaders",
     ""},
    {{"Signature", "AWSAccessKeyId"}, "Signature&AWSAccessKeyId&Expires&X-Amz-Security-Token", ""},
    {{"Signature", "GoogleAccessId"}, "Signature&GoogleAccessId&Expires", ""},
    {{"Signature", "Key-Pair-Id"}, /* CloudFront */
     "Signature&Key-Pair-Id&Expires&Policy&Hash-Algorithm",
     "Policy"},
    {{"sig", "sv"}, /* Azure */
     "sig&sv&ss&srt&sr&sp&st&se&si&sip&spr&sdd&ses&skoid&sktid&skt&ske&sks&skv&saoid&suoid&scid&"
     "skdutid&sduoid&srh&srq",
     "sr=c&sr=d&srt"},
};

bool is_s3_url(const char *text)
{
    return strncmp(text, "s3://", 5) == 0;
}

bool is_hub_url(const char *text)
{
    return strncmp(text, "hf://", 5) == 0;
}

bool is_http_url(const char *text)
{
    return strncasecmp(text, "http://", 7) == 0 || strncasecmp(text, "https://", 8) == 0 ||
           is_s3_url(text) || is_hub_url(text);
}

const char *s3_key(const char *location)
{
    const char *end = strchrnul(location + strlen("s3://"), '/');
    return *end ? end + 1 : end;
}

void put_escaped(struct bytes *out, struct span text)
{
    /* libcurl would measure an empty text. */
    AUTO(curl_free)
    char *escaped =
        curl_easy_escape(NULL, text.size ? (const char *)text.data : "", (int)text.size);
    out->failed |= !escaped;
    bytes_printf(out, "%s", escaped ? escaped : "");
}

void put_escaped_path(struct bytes *out, struct span text)
{
    for (bool more = true; more;) {
        more = text.size && memchr(text.data, '/', text.size);
        put_escaped(out, span_split(&text, '/'));
        bytes_printf(out, "%s", more ? "/" : "");
    }
}

void put_unescaped(struct bytes *out, struct span text)
{
    int size = 0;
    AUTO(curl_free)
    char *plain =
        curl_easy_unescape(NULL, text.size ? (const char *)text.data : "", (int)text.size, &size);
    out->failed |= !plain;
    bytes_put(out, span_at(plain, (size_t)size));
    bytes_printf(out, "%s", "");
}

/* Some tools take s3://ID:SECRET@BUCKET/KEY, where the secret may have slashes. */
static bool has_s3_keys(const char *location)
{
    const char *path = location + strlen("s3://");
    const char *at = strchr(path, '@');
    return at && memchr(path, ':', strcspn(path, "/")) && strchr(at, '/');
}

static int parse_url(const char *text, CURLU **out, struct error *err)
{
    if (!(*out = curl_url()))
        return fail_memory(err);
    CURLUcode code = curl_url_set(*out, CURLUPART_URL, text, 0);
    return code ? fail(err, EINVAL, "the address is not valid: %s", curl_url_strerror(code)) : 0;
}

/* Appends a line, which is empty if the URL has no such part. */
static void put_part(struct bytes *out, CURLU *url, CURLUPart part)
{
    AUTO(curl_free) char *text = NULL;
    out->failed |= curl_url_get(url, part, &text, CURLU_DEFAULT_PORT) == CURLUE_OUT_OF_MEMORY;
    for (char *c = text; part == CURLUPART_HOST && c && *c; c++)
        *c = (char)tolower((unsigned char)*c);
    bytes_printf(out, "%s\n", text ? text : "");
}

static int put_origin(struct bytes *out, CURLU *url, struct error *err)
{
    put_part(out, url, CURLUPART_SCHEME);
    put_part(out, url, CURLUPART_HOST);
    put_part(out, url, CURLUPART_PORT);
    return bytes_check(out, err);
}

bool same_origin(const char *a, const char *b)
{
    AUTO(curl_url_cleanup) CURLU *first = NULL;
    AUTO(curl_url_cleanup) CURLU *second = NULL;
    AUTO_BYTES struct bytes x = {0};
    AUTO_BYTES struct bytes y = {0};
    struct error ignored;
    return parse_url(a, &first, &ignored) == 0 && put_origin(&x, first, &ignored) == 0 &&
           parse_url(b, &second, &ignored) == 0 && put_origin(&y, second, &ignored) == 0 &&
           span_equal(bytes_span(&x), bytes_span(&y));
}

static bool has_parameter(struct span query, struct span name)
{
    while (query.size) {
        struct span parameter = span_split(&query, '&');
        struct span other = span_split(&parameter, '=');
        if (name.size && other.size == name.size &&
            strncasecmp((const char *)other.data, (const char *)name.data, name.size) == 0)
            return true;
    }
    return false;
}

static bool is_signed(struct span query, const struct signing *kind)
{
    return has_parameter(query, span_of(kind->marks[0])) &&
           has_parameter(query, span_of(kind->marks[1]));
}

static bool is_for_signing(struct span parameter, struct span query)
{
    struct span name = span_split(&parameter, '=');
    for (const struct signing *kind = signings; kind < signings + COUNT_OF(signings); kind++)
        if (has_parameter(span_of(kind->parameters), name) && is_signed(query, kind))
            return true;
    return false;
}

static int put_http_address(struct bytes *out, const char *location, struct error *err)
{
    AUTO(curl_url_cleanup) CURLU *url = NULL;
    AUTO(curl_free) char *user = NULL;
    AUTO(curl_free) char *query = NULL;
    TRY(parse_url(location, &url, err));
    if (curl_url_get(url, CURLUPART_USER, &user, 0) != CURLUE_NO_USER)
        return fail(err, EINVAL,
                    "a password in the address would show in the process list; use token_file");
    TRY(put_origin(out, url, err));
    put_part(out, url, CURLUPART_PATH);
    if (curl_url_get(url, CURLUPART_QUERY, &query, 0) == CURLUE_OUT_OF_MEMORY)
        return fail_memory(err);
    for (struct span rest = span_of(query ? query : ""); rest.size;) {
        struct span parameter = span_split(&rest, '&');
        if (!is_for_signing(parameter, span_of(query)))
            bytes_printf(out, "%.*s&", SPAN_FORMAT(parameter));
    }
    return 0;
}

int s3_address(const char *location, const char *endpoint, struct short_text *out,
               struct error *err)
{
    AUTO_BYTES struct bytes address = {0};
    bytes_printf(&address, "%s\n", location);
    if (endpoint && put_http_address(&address, endpoint, err) != 0)
        return fail_within(err, "the S3 endpoint");
    TRY(bytes_check(&address, err));
    return fingerprint(bytes_span(&address), out, err);
}

int http_address(const char *location, struct short_text *out, struct error *err)
{
    AUTO_BYTES struct bytes address = {0};
    AUTO_PROFILE struct profile profile = {0};
    if (!is_s3_url(location)) {
        TRY(put_http_address(&address, location, err));
        TRY(bytes_check(&address, err));
        return fingerprint(bytes_span(&address), out, err);
    }
    if (has_s3_keys(location))
        return fail(err, EINVAL,
                    "keys in the address would show in the process list; use a profile");
    if (!strcspn(location + strlen("s3://"), "/"))
        return fail(err, EINVAL, "the address must be s3://BUCKET/KEY or s3://BUCKET/PREFIX/");
    TRY(profile_open(&profile, err));
    return s3_address(location, profile.values[AWS_ENDPOINT], out, err);
}

void http_label(const char *location, char label[PATH_MAX])
{
    static const CURLUPart secrets[] = {CURLUPART_USER, CURLUPART_PASSWORD, CURLUPART_QUERY,
                                        CURLUPART_FRAGMENT};
    AUTO(curl_url_cleanup) CURLU *url = NULL;
    AUTO(curl_free) char *text = NULL;
    struct error ignored;
    bool is_plain = !is_s3_url(location) && !is_hub_url(location);
    if (is_plain && parse_url(location, &url, &ignored) == 0) {
        for (size_t i = 0; i < COUNT_OF(secrets); i++)
            curl_url_set(url, secrets[i], NULL, 0);
        curl_url_get(url, CURLUPART_URL, &text, 0);
    }
    bool harmless = is_s3_url(location) ? !has_s3_keys(location)
                                        : is_hub_url(location) && hub_address_is_valid(location);
    snprintf(label, PATH_MAX, "%s", harmless ? location : text ? text : "the address");
}

int address_put_path(struct bytes *out, const char *location, struct error *err)
{
    AUTO(curl_url_cleanup) CURLU *url = NULL;
    TRY(parse_url(location, &url, err));
    put_part(out, url, CURLUPART_PATH);
    return bytes_check(out, err);
}

int address_file_name(const char *location, char name[PATH_MAX], struct error *err)
{
    AUTO(curl_url_cleanup) CURLU *url = NULL;
    AUTO(curl_free) char *path = NULL;
    AUTO_BYTES struct bytes plain = {0};
    if (is_s3_url(location))
        return path_format(name, err, "%s", path_basename(s3_key(location)));
    TRY(parse_url(location, &url, err));
    if (curl_url_get(url, CURLUPART_PATH, &path, 0) != CURLUE_OK)
        return fail_memory(err);
    put_unescaped(&plain, span_of(path_basename(path)));
    TRY(bytes_check(&plain, err));
    return path_format(name, err, "%s", path_basename((const char *)plain.data));
}

int address_resolve(const char *base, struct span link, char **out, struct error *err)
{
    AUTO(curl_url_cleanup) CURLU *url = NULL;
    AUTO(curl_free) char *text = NULL;
    AUTO(free) char *relative = strndup(link.size ? (const char *)link.data : "", link.size);
    TRY(relative ? parse_url(base, &url, err) : fail_memory(err));
    CURLUcode code = curl_url_set(url, CURLUPART_URL, relative, 0);
    if (code || (code = curl_url_get(url, CURLUPART_URL, &text, 0)))
        return fail(err, EPROTO, "a link is not valid: %s", curl_url_strerror(code));
    return (*out = strdup(text)) ? 0 : fail_memory(err);
}

/* Each of `choices` is a name, or a name with its value. */
static bool has_any(struct span query, struct span choices)
{
    while (choices.size) {
        struct span choice = span_split(&choices, '&');
        if (has_parameter(query, choice))
            return true;
        for (struct span rest = query; rest.size;)
            if (span_equal(span_split(&rest, '&'), choice))
                return true;
    }
    return false;
}

int address_beside(const char *location, const char *path, struct bytes *out, struct error *err)
{
    AUTO(curl_url_cleanup) CURLU *url = NULL;
    AUTO(curl_free) char *query = NULL;
    AUTO(free) char *sibling = NULL;
    AUTO_BYTES struct bytes link = {0};
    if (is_s3_url(location)) {
        bytes_printf(out, "%.*s%s", (int)(path_basename(location) - location), location, path);
        return bytes_check(out, err);
    }
    TRY(parse_url(location, &url, err));
    if (curl_url_get(url, CURLUPART_QUERY, &query, 0) == CURLUE_OUT_OF_MEMORY)
        return fail_memory(err);
    for (const struct signing *kind = signings; query && kind < signings + COUNT_OF(signings);
         kind++)
        if (is_signed(span_of(query), kind) && !has_any(span_of(query), span_of(kind->widening)))
            return fail(err, EACCES,
                        "the address is signed for one object, and so does not reach this file "
                        "beside it; use an s3:// address, or pack the set into one file");
    put_escaped_path(&link, span_of(path));
    bytes_printf(&link, "%s%s", query ? "?" : "", query ? query : "");
    TRY(bytes_check(&link, err));
    TRY(address_resolve(location, bytes_span(&link), &sibling, err));
    bytes_printf(out, "%s", sibling);
    return bytes_check(out, err);
}
