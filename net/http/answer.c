#include "net/http/answer.h"

#include <stdio.h>

#include "codec/base/hash.h"
#include "net/http/address.h"

enum { CLOCK_SKEW_S = 60, SHORTEST_HASH = 32 };

void answer_free(struct answer *answer)
{
    free(answer->etag);
    free(answer->location);
    free(answer->region);
    free(answer->next);
    *answer = (struct answer){0};
}

/* The value of one of the lines that have this name, or NULL. */
static const char *line_of(CURL *transfer, const char *name, size_t index)
{
    struct curl_header *line;
    if (curl_easy_header(transfer, name, index, CURLH_HEADER, -1, &line) != CURLHE_OK)
        return NULL;
    return line->value + strspn(line->value, "\r\n"); /* libcurl 7 leaves that in an empty one. */
}

static const char *field_of(CURL *transfer, const char *name)
{
    const char *value = line_of(transfer, name, 0);
    return value ? value : "";
}

static int keep(char **out, const char *text, struct error *err)
{
    return text && *text && !(*out = strdup(text)) ? fail_memory(err) : 0;
}

static int make_validator(const char *etag, time_t date, struct short_text *out, struct error *err)
{
    AUTO_BYTES struct bytes text = {0};
    bytes_printf(&text, "%s\n%ld", etag, date);
    TRY(bytes_check(&text, err));
    return fingerprint(bytes_span(&text), out, err);
}

int version_of_etag(const char *etag, uint64_t size, struct version *out, struct error *err)
{
    *out = (struct version){.size = size};
    return make_validator(etag, 0, &out->validator, err);
}

/* A date is strong once its second is surely over (RFC 9110, 8.8.2.2). It may be by a file server's
 * clock, and `now` by a proxy's. */
static int read_validator(CURL *transfer, time_t now, struct answer *out, struct error *err)
{
    const char *etag = field_of(transfer, "ETag");
    bool by_etag = *etag && strncmp(etag, "W/", 2) != 0;
    out->modified = curl_getdate(field_of(transfer, "Last-Modified"), NULL);
    out->validator_is_strong =
        by_etag || (out->modified >= 0 && out->modified <= now - CLOCK_SKEW_S);
    if (!*etag && out->modified < 0)
        return 0;
    TRY(make_validator(etag, by_etag ? 0 : out->modified, &out->validator, err));
    return keep(&out->etag, etag, err);
}

int answer_tie_to_path(struct answer *answer, const char *url, struct error *err)
{
    AUTO_BYTES struct bytes text = {0};
    const char *etag = answer->etag;
    if (!*answer->validator.text || (etag && *etag != 'W' && strlen(etag) >= SHORTEST_HASH))
        return 0;
    bytes_printf(&text, "%s\n", answer->validator.text);
    TRY(address_put_path(&text, url, err));
    return fingerprint(bytes_span(&text), &answer->validator, err);
}

static int read_content(CURL *transfer, struct answer *out, struct error *err)
{
    const char *line;
    curl_off_t length = -1;
    for (size_t i = 0; (line = line_of(transfer, "Content-Encoding", i)); i++)
        if (!encoding_is_readable(span_of(line)))
            return fail(err, EPROTO, "the server sends the object with Content-Encoding %s", line);
    curl_easy_getinfo(transfer, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    out->total = length < 0 ? NOT_SET : (uint64_t)length;
    out->ends_unmarked =
        length < 0 && !strcasestr(field_of(transfer, "Transfer-Encoding"), "chunked");
    if (out->status != 206)
        return 0;
    line = field_of(transfer, "Content-Range");
    if (!parse_content_range(span_of(line), &out->range, &out->total) ||
        (length >= 0 && (uint64_t)length != out->range.size))
        return fail(err, EPROTO, "the server's Content-Range '%s' is not the range that it sends",
                    line);
    return 0;
}

/* The Hub says in headers what S3 says in a document. */
static void read_hub_error(CURL *transfer, struct document *said)
{
    if (!*said->code)
        snprintf(said->code, sizeof said->code, "%s", field_of(transfer, "X-Error-Code"));
    if (!*said->message)
        snprintf(said->message, sizeof said->message, "%s", field_of(transfer, "X-Error-Message"));
}

int answer_read_next(CURL *transfer, struct answer *out, struct error *err)
{
    const char *line;
    char *url = NULL;
    struct span link;
    curl_easy_getinfo(transfer, CURLINFO_EFFECTIVE_URL, &url);
    for (size_t i = 0; url && (line = line_of(transfer, "Link", i)); i++)
        if (parse_next_link(span_of(line), &link))
            return address_resolve(url, link, &out->next, err);
    return 0;
}

int answer_read(CURL *transfer, struct answer *out, struct error *err)
{
    const char *line;
    char *location = NULL;
    time_t date = curl_getdate(field_of(transfer, "Date"), NULL);
    curl_easy_getinfo(transfer, CURLINFO_RESPONSE_CODE, &out->status);
    for (size_t i = 0; (line = line_of(transfer, "RateLimit", i)); i++)
        out->quota_wait_ms = max_u64(out->quota_wait_ms, parse_rate_limit(span_of(line)));
    if (out->status / 100 == 2) {
        TRY(read_validator(transfer, date, out, err));
        return read_content(transfer, out, err);
    }
    read_hub_error(transfer, &out->document);
    line = field_of(transfer, "Retry-After");
    out->retry_after_ms = parse_retry_after(line, date < 0 ? time(NULL) : date);
    if (*line && out->status / 100 != 3) /* It outranks RateLimit, even if it asks for no wait. */
        out->quota_wait_ms = 0;
    curl_easy_getinfo(transfer, CURLINFO_REDIRECT_URL, &location);
    TRY(keep(&out->location, location, err));
    return keep(&out->region, field_of(transfer, "x-amz-bucket-region"), err);
}

struct version answer_version(const struct answer *answer)
{
    struct version version = {.size = answer->total,
                              .modified = answer->modified > 0 ? answer->modified : time(NULL)};
    if (answer->validator_is_strong)
        version.validator = answer->validator;
    return version;
}

static int check_size(const struct answer *answer, uint64_t size, struct error *err)
{
    if (answer->total == NOT_SET)
        return fail(err, EAGAIN, "the server's HTTP %ld does not say how large the file is",
                    answer->status);
    if (answer->total != size)
        return fail(err, ESTALE,
                    "the server sends a file of %" PRIu64 " bytes, but listed %" PRIu64,
                    answer->total, size);
    return 0;
}

/* We compare, rather than send If-Match: some servers ignore that, and some refuse their own ETag.
 * A cache in the way may answer one request with a page of its own, and not the next. */
int answer_check_version(const struct answer *answer, const struct version *version,
                         struct error *err)
{
    if (!*version->validator.text)
        return check_size(answer, version->size, err);
    if (!*answer->validator.text)
        return fail(err, EAGAIN, "the server's HTTP %ld no longer says which version it is",
                    answer->status);
    if (strcmp(answer->validator.text, version->validator.text) != 0 ||
        (answer->total != NOT_SET && answer->total != version->size))
        return fail_changed(err);
    return 0;
}

/* S3 may find out that it fails after it has sent a 200. */
bool answer_is_success(const struct answer *answer)
{
    return answer->status / 100 == 2 && strcmp(answer->document.root, "Error") != 0;
}

bool answer_is_redirect(const struct answer *answer)
{
    return answer->status / 100 == 3 && answer->location;
}

static bool code_is_among(const struct answer *answer, const char *codes)
{
    for (struct span rest = span_of(codes); rest.size;)
        if (span_is(span_split(&rest, ' '), answer->document.code))
            return true;
    return false;
}

bool answer_is_transient(const struct answer *answer)
{
    long status = answer->status;
    return status == 408 || status == 429 || (status >= 500 && status != 501) ||
           code_is_among(answer, "RequestTimeout InternalError ServiceUnavailable SlowDown "
                                 "OperationAborted");
}

bool answer_blames_old_keys(const struct answer *answer)
{
    return code_is_among(answer,
                         "ExpiredToken TokenRefreshRequired InvalidToken InvalidAccessKeyId");
}

int answer_fail(const struct answer *answer, struct error *err)
{
    const struct document *said = &answer->document;
    long status = answer->status;
    char detail[sizeof said->code + sizeof said->message + 32];
    snprintf(detail, sizeof detail, "HTTP %ld%s%s%s%s", status, *said->code ? ", " : "", said->code,
             *said->message ? ": " : "", said->message);
    if (status == 401 || status == 403)
        return fail(err, EACCES, "access is denied (%s)%s", detail,
                    *said->code ? "" : "; check token_file, or the keys for S3");
    if (status == 404 || status == 410)
        return fail(err, ENOENT, "there is no such object (%s)", detail);
    return fail(err, EIO, "the server answers %s", detail);
}
