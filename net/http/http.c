#include "net/http/http.h"

#include <time.h>

#include "codec/source/file.h"
#include "codec/source/retry.h"
#include "net/http/request.h"

#define BULK_SIZE (4 * MIB) /* An object store charges, and takes its time, for each request. */

enum { CONNECTIONS = 16 };

/* A connection, with the address that the redirects led to when it was last used. */
struct channel {
    CURL *request;
    char *url;
};

struct http {
    struct source source;
    struct target target;
    struct retry retry;
    struct get first; /* The answer that fixed the version. */
    struct channel *_Atomic idle[2 * CONNECTIONS];
};

static void channel_free(struct channel *channel)
{
    if (!channel)
        return;
    curl_easy_cleanup(channel->request);
    free(channel->url);
    free(channel);
}

DEFINE_AUTO(channel_free)

static int get_from_start(const struct http *http, struct channel *channel, struct get *get,
                          struct error *err)
{
    free(channel->url);
    if (!(channel->url = strdup(http->target.url)))
        return fail_memory(err);
    return http_get(channel->request, &http->target, &channel->url, get, err);
}

static int get_once(struct http *http, struct get *get, struct error *err)
{
    AUTO(channel_free) struct channel *channel = NULL;
    for (size_t i = 0; !channel && i < COUNT_OF(http->idle); i++)
        channel = atomic_exchange(&http->idle[i], NULL);
    if (!channel) {
        NEW(channel, 1, err);
        if (!(channel->request = curl_easy_init()))
            return fail_memory(err);
    }
    get->silence_ms = retry_silence_ms(&http->retry);

    /* Where a redirect led is often signed and expires, so a refusal there means: ask again. */
    bool redirected = channel->url && strcmp(channel->url, http->target.url) != 0;
    if (!redirected || http_get(channel->request, &http->target, &channel->url, get, err) != 0)
        TRY(get_from_start(http, channel, get, err));
    for (size_t i = 0; channel && i < COUNT_OF(http->idle); i++)
        channel = atomic_exchange(&http->idle[i], channel);
    return 0;
}

struct reading {
    struct http *http;
    uint8_t *out;
    struct extent missing;
};

/* If-Match saves the transfer, but not every server honours it, so the answer is compared too. */
static int read_range(struct attempt *attempt, struct error *err)
{
    struct reading *reading = attempt->context;
    const struct get *first = &reading->http->first;
    while (reading->missing.size) {
        struct get get = {reading->missing, *first->etag == '"' ? first->etag : NULL,
                          .out = reading->out};
        TRY(get_once(reading->http, &get, err));
        bool same = *first->etag ? strcmp(get.etag, first->etag) == 0
                                 : strcmp(get.modified, first->modified) == 0;
        if (get.status != 206 || get.total != first->total || !same)
            return fail(err, ESTALE, "the object has changed on the server; mount it again");
        reading->out += get.received;
        reading->missing.offset += get.received;
        reading->missing.size -= get.received;
    }
    return 0;
}

static int http_read(struct source *source, void *out, size_t size, uint64_t offset,
                     struct error *err)
{
    struct http *http = (struct http *)source;
    for (size_t done = 0; done < size; done += BULK_SIZE) /* Each piece has the whole timeout. */
        TRY(retry_run(&http->retry, read_range,
                      &(struct reading){http,
                                        (uint8_t *)out + done,
                                        {offset + done, min_u64(size - done, BULK_SIZE)}},
                      err));
    return 0;
}

static int http_describe(struct source *source, json_t *status, struct error *err)
{
    return retry_describe(&((struct http *)source)->retry, status, err);
}

static void http_close(struct source *source)
{
    struct http *http = (struct http *)source;
    for (size_t i = 0; i < COUNT_OF(http->idle); i++)
        channel_free(http->idle[i]);
    target_free(&http->target);
    free(http);
}

static const struct source_ops http_ops = {
    .read = http_read,
    .describe = http_describe,
    .close = http_close,
};

/* A server that ignores Range answers the first request with everything, which is then kept. */
struct first_contact {
    struct http *http;
    const struct cache_options *cache;
    int spool;
    uint64_t size, limit;
};

static int spool_piece(void *context, struct span piece, struct error *err)
{
    struct first_contact *contact = context;
    if (contact->spool < 0)
        TRY(cache_open_spool(contact->cache, &contact->spool, &contact->limit, err));
    if (cache_check_limit(contact->size + piece.size, contact->limit, err) ||
        write_at(contact->spool, piece, contact->size, err))
        return fail_within(err, "the server ignores ranges, so the whole object has to be fetched");
    contact->size += piece.size;
    return 0;
}

static int make_contact(struct attempt *attempt, struct error *err)
{
    struct first_contact *contact = attempt->context;
    struct get *first = &contact->http->first;
    uint8_t byte;
    contact->size = 0;
    close_at_exit(&contact->spool);
    contact->spool = -1;
    *first = (struct get){{0, 1}, .out = &byte, .take_whole = spool_piece, .context = contact};
    int result = get_once(contact->http, first, err);
    first->out = first->context = NULL;
    if (result != 0 && !first->status && !contact->http->retry.failing && err->code == ECONNRESET)
        err->code = EHOSTUNREACH; /* A wrong address should not take the whole timeout. */
    return result;
}

/* Without a validator nothing shows that a cache is still right, so it must never match again. */
static int set_version(struct opened *out, const struct http *http, struct error *err)
{
    const struct get *first = &http->first;
    AUTO_BYTES struct bytes identity = {0};
    bytes_printf(&identity, "%s\n%s\n%s\n%" PRIu64 "\n%" PRIu64, http->target.url, first->etag,
                 first->modified, first->total, *first->etag || *first->modified ? 0 : hash_seed());
    TRY(bytes_check(&identity, err));
    time_t modified = curl_getdate(first->modified, NULL);
    out->modified = modified > 0 ? modified : time(NULL);
    return fingerprint(bytes_span(&identity), &out->version, err);
}

int http_open(const char *location, const struct open_options *options,
              const struct credentials *credentials, struct opened *out, struct error *err)
{
    struct http *http;
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return fail(err, EIO, "cannot set up libcurl");
    NEW(http, 1, err);
    out->source = &http->source;
    source_init(&http->source, &http_ops, 0);
    http->source.concurrency = CONNECTIONS;
    http->source.overread = 64 * KIB;
    http->source.bulk_size = BULK_SIZE;
    http->retry.timeout_ms = options->timeout_ms;
    TRY(target_init(&http->target, location, credentials, err));

    struct first_contact contact = {.http = http, .cache = &options->cache, .spool = -1};
    int result = retry_run(&http->retry, make_contact, &contact, err);
    AUTO(close) int spool = contact.spool;
    TRY(result);
    http->source.size = http->first.total;
    TRY(set_version(out, http, err));
    if (spool < 0)
        return 0;
    out->advice = "this server ignores ranges, so the whole object was fetched";
    source_close(TAKE(out->source));
    /* Extents take no file that is open for writing. */
    int finished;
    TRY(open_local(path_of_fd(spool).text, &finished, err));
    return file_source_adopt(finished, FILE_PRIVATE, &out->source, err);
}
