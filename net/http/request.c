#include "net/http/request.h"

#include <stdio.h>

enum { MAX_REDIRECTS = 10, LONGEST_IGNORED_BODY = 64 << 10 };

DEFINE_AUTO(curl_slist_free_all)

struct transfer {
    CURL *request;
    struct get *get;
    size_t ignored;
    bool stopped; /* By us; `err` says why. */
    struct error *err;
};

static int take_body(struct transfer *t, struct span piece)
{
    struct get *get = t->get;
    curl_easy_getinfo(t->request, CURLINFO_RESPONSE_CODE, &get->status);
    if (get->status == 200) {
        if (!get->take_whole)
            return fail(t->err, EIO, "the server has stopped honouring ranges");
        get->received += piece.size;
        return get->take_whole(get->context, piece, t->err);
    }
    if (get->status != 206) {
        t->ignored += piece.size;
        return t->ignored > LONGEST_IGNORED_BODY
                   ? fail(t->err, ECANCELED, "the answer is not wanted")
                   : 0;
    }
    if (piece.size > get->range.size - get->received)
        return fail(t->err, EPROTO, "the server sent more than the range that was asked for");
    memcpy(get->out + get->received, piece.data, piece.size);
    get->received += piece.size;
    return 0;
}

static size_t on_body(char *data, size_t one, size_t size, void *context)
{
    struct transfer *t = context;
    (void)one;
    t->stopped = take_body(t, span_at(data, size)) != 0;
    return t->stopped ? 0 : size;
}

static int on_progress(void *context, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    struct transfer *t = context;
    (void)a, (void)b, (void)c, (void)d;
    t->stopped = t->stopped || interrupt_check(t->err) != 0;
    return t->stopped;
}

static const char *header_of(CURL *request, const char *name)
{
    struct curl_header *header;
    return curl_easy_header(request, name, 0, CURLH_HEADER, -1, &header) ? "" : header->value;
}

static int explain_curl(CURLcode code, const char *detail, struct error *err)
{
    static const CURLcode link_failures[] = {
        CURLE_COULDNT_RESOLVE_PROXY,
        CURLE_COULDNT_RESOLVE_HOST,
        CURLE_COULDNT_CONNECT,
        CURLE_PARTIAL_FILE,
        CURLE_OPERATION_TIMEDOUT,
        CURLE_GOT_NOTHING,
        CURLE_SEND_ERROR,
        CURLE_RECV_ERROR,
        CURLE_HTTP2,
        CURLE_HTTP2_STREAM,
        CURLE_SSL_CONNECT_ERROR,
    };
    int meaning = EIO;
    for (size_t i = 0; i < COUNT_OF(link_failures); i++)
        meaning = code == link_failures[i] ? ECONNRESET : meaning;
    return fail(err, meaning, "%s", *detail ? detail : curl_easy_strerror(code));
}

static int perform(CURL *request, const struct target *target, const char *url, struct get *get,
                   struct error *err)
{
    AUTO(curl_slist_free_all) struct curl_slist *headers = NULL;
    struct transfer t = {request, get, 0, false, err};
    char detail[CURL_ERROR_SIZE] = "";
    char line[sizeof get->etag + 16];
    curl_easy_reset(request);
    TRY(target_apply(target, url, request, &headers, err));
    snprintf(line, sizeof line, "Range: bytes=%" PRIu64 "-%" PRIu64, get->range.offset,
             get->range.offset + get->range.size - 1);
    TRY(add_header(&headers, line, err));
    if (get->if_match) {
        snprintf(line, sizeof line, "If-Match: %s", get->if_match);
        TRY(add_header(&headers, line, err));
    }
    curl_easy_setopt(request, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(request, CURLOPT_USERAGENT, "hurrayfs/" HURRAYFS_VERSION);
    curl_easy_setopt(request, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(request, CURLOPT_BUFFERSIZE, 512L << 10);
    curl_easy_setopt(request, CURLOPT_CONNECTTIMEOUT_MS, (long)get->silence_ms);
    curl_easy_setopt(request, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(request, CURLOPT_LOW_SPEED_TIME, (long)divide_up(get->silence_ms, 1000));
    curl_easy_setopt(request, CURLOPT_ERRORBUFFER, detail);
    curl_easy_setopt(request, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(request, CURLOPT_WRITEDATA, &t);
    curl_easy_setopt(request, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(request, CURLOPT_XFERINFODATA, &t);
    curl_easy_setopt(request, CURLOPT_NOPROGRESS, 0L);

    get->received = 0;
    CURLcode code = curl_easy_perform(request);
    curl_easy_setopt(request, CURLOPT_ERRORBUFFER, NULL);
    curl_easy_setopt(request, CURLOPT_NOPROGRESS, 1L);
    curl_easy_getinfo(request, CURLINFO_RESPONSE_CODE, &get->status);
    if (t.stopped)
        return err->code == ECANCELED ? 0 : -1;
    return code ? explain_curl(code, detail, err) : 0;
}

static int check_status(long status, struct error *err)
{
    if (status == 200 || status == 206 || status == 416)
        return 0;
    if (status == 408 || status == 429 || (status >= 500 && status != 501))
        return fail(err, ECONNRESET, "the server answers HTTP %ld", status);
    if (status == 412)
        return fail(err, ESTALE, "the object has changed on the server; mount it again");
    if (status == 401 || status == 403)
        return fail(err, EACCES,
                    "access is denied (HTTP %ld); check token_file, or the AWS_* variables",
                    status);
    if (status == 404 || status == 410)
        return fail(err, ENOENT, "there is no such object (HTTP %ld)", status);
    return fail(err, EIO, "the server answers HTTP %ld%s", status,
                status == 301 || status == 400 ? "; for S3, check AWS_REGION" : "");
}

static int check_content_range(struct span text, struct get *get, struct error *err)
{
    uint64_t first;
    uint64_t last;
    bool parsed = span_skip(&text, "bytes ") && parse_number(span_split(&text, '-'), 10, &first) &&
                  parse_number(span_split(&text, '/'), 10, &last) &&
                  parse_number(text, 10, &get->total);
    if (!parsed || first != get->range.offset || !get->received ||
        last != first + get->received - 1 || last >= get->total)
        return fail(err, EPROTO, "the server's Content-Range is not the range that was asked for");
    return 0;
}

int http_get(CURL *request, const struct target *target, char **url, struct get *get,
             struct error *err)
{
    for (unsigned redirects = 0;; redirects++) {
        char *next = NULL;
        TRY(perform(request, target, *url, get, err));
        if (get->status / 100 != 3 || curl_easy_getinfo(request, CURLINFO_REDIRECT_URL, &next) ||
            !next)
            break;
        if (redirects == MAX_REDIRECTS)
            return fail(err, ELOOP, "more than %d redirects", MAX_REDIRECTS);
        if (!(next = strdup(next)))
            return fail_memory(err);
        free(*url);
        *url = next;
    }
    TRY(check_status(get->status, err));
    const char *encoding = header_of(request, "Content-Encoding");
    if (*encoding && strcasecmp(encoding, "identity") != 0 && strcasecmp(encoding, "zstd") != 0)
        return fail(err, EPROTO, "the server sends the object with Content-Encoding %s", encoding);
    snprintf(get->etag, sizeof get->etag, "%s", header_of(request, "ETag"));
    snprintf(get->modified, sizeof get->modified, "%s", header_of(request, "Last-Modified"));
    get->total = get->received;
    return get->status == 206
               ? check_content_range(span_of(header_of(request, "Content-Range")), get, err)
               : 0;
}
