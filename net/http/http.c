#include "net/http/http.h"

#include "codec/base/hash.h"
#include "net/http/whole.h"

struct http {
    struct source source;
    struct route route;
    struct version version;
    const char *obstacle; /* To reading it in ranges, or NULL. */
};

struct fetch {
    struct http *http;
    struct landing *landing;
    uint64_t offset;
    size_t end; /* The position in the landing to which the present answer reaches. */
};

/* A cache in the way may answer one request with a 200, and not the next. */
static int accept_range(void *context, const struct answer *answer, struct error *err)
{
    struct fetch *fetch = context;
    const struct landing *landing = fetch->landing;
    uint64_t wanted = fetch->offset + landing->filled;
    TRY(answer_check_version(answer, &fetch->http->version, err));
    if (answer->status != 206) {
        fetch->end = landing->size;
        return answer->status == 200 && wanted == 0
                   ? 0
                   : fail(err, EAGAIN, "the server has stopped honouring ranges");
    }
    if (answer->range.offset != wanted || answer->range.size > landing->size - landing->filled)
        return fail(err, EPROTO, "the server sends another range than was asked for");
    fetch->end = landing->filled + answer->range.size;
    return 0;
}

static int take_range(void *context, struct span piece, struct error *err)
{
    struct fetch *fetch = context;
    struct landing *landing = fetch->landing;
    struct cursor in = {piece, false};
    size_t position = landing->filled;
    while (in.rest.size && position < fetch->end) {
        struct room room = landing_room(landing, position);
        size_t size = min_u64(min_u64(room.size, in.rest.size), fetch->end - position);
        memcpy(room.data, cursor_take(&in, size).data, size);
        position += size;
    }
    if (position > landing->filled)
        landing_advance(landing, position);
    return in.rest.size ? fail(err, ECANCELED, "the rest was not asked for") : 0;
}

/* A server may send less than the range, and is then asked for the rest. */
static int try_fetch(struct attempt *attempt, struct error *err)
{
    AUTO_ANSWER struct answer answer = {0};
    struct fetch *fetch = attempt->context;
    struct request request = {.accept = accept_range, .take = take_range, .context = fetch};
    for (size_t filled; (filled = fetch->landing->filled) < fetch->landing->size;) {
        request.range = (struct extent){fetch->offset + filled, fetch->landing->size - filled};
        int result = route_get(&fetch->http->route, request, attempt, &answer, err);
        attempt->made_headway |= fetch->landing->filled > filled;
        if (result != 0)
            return answer.status == 416 ? fail_changed(err) : -1;
        if (fetch->landing->filled == filled)
            return fail(err, ECONNRESET, "the server's answer is empty");
    }
    return 0;
}

static int http_fetch(struct source *source, struct landing *landing, uint64_t offset,
                      struct error *err)
{
    struct http *http = (struct http *)source;
    struct fetch fetch = {.http = http, .landing = landing, .offset = offset};
    return retry_run(&http->route.target.retry, try_fetch, &fetch, err);
}

static int http_describe(struct source *source, json_t *status, struct error *err)
{
    return retry_describe(&((struct http *)source)->route.target.retry, status, err);
}

static void http_close(struct source *source)
{
    route_close(&((struct http *)source)->route);
    free(source);
}

static const struct source_ops http_ops = {
    .fetch = http_fetch,
    .describe = http_describe,
    .close = http_close,
};

#define SO_WHOLE ", so it is fetched whole"

static int accept_first(void *context, const struct answer *answer, struct error *err)
{
    struct http *http = context;
    http->version = answer_version(answer);
    if (answer->status == 206 && (answer->range.offset != 0 || answer->range.size != 1))
        return fail(err, EPROTO, "the server sends another range than was asked for");
    if (answer->status != 206)
        http->obstacle = "the server ignores ranges of this object" SO_WHOLE;
    else if (answer->total == NOT_SET)
        http->obstacle = "the server does not tell this object's size" SO_WHOLE;
    else if (!answer->validator_is_strong)
        http->obstacle = "this object has no strong ETag or date to pin it by" SO_WHOLE;
    else
        http->obstacle = NULL;
    return 0;
}

/* Reading the one byte keeps the connection. */
static int take_first(void *context, struct span piece, struct error *err)
{
    const struct http *http = context;
    return http->obstacle || piece.size > 1 ? fail(err, ECANCELED, "only the headers count") : 0;
}

/* Not with HEAD, for which a presigned URL is not valid. */
static int make_contact(struct attempt *attempt, struct error *err)
{
    AUTO_ANSWER struct answer answer = {0};
    struct http *http = attempt->context;
    struct request request = {
        .range = {0, 1}, .accept = accept_first, .take = take_first, .context = http};
    if (route_get(&http->route, request, attempt, &answer, err) == 0)
        return 0;
    http->obstacle = "the server refuses ranges of this object" SO_WHOLE; /* As of an empty one. */
    return answer.status == 416 ? 0 : -1;
}

/* Otherwise nothing shows that what the cache has is still right, or all of it. */
static const struct version *pinned_version(const struct http *http)
{
    return *http->version.validator.text && http->version.size != NOT_SET ? &http->version : NULL;
}

static int set_version(struct opened *out, const struct http *http, struct error *err)
{
    const struct version *version = &http->version;
    AUTO_BYTES struct bytes identity = {0};
    bytes_printf(&identity, "%s\n%s\n%" PRIu64, http->route.target.address.text,
                 version->validator.text, pinned_version(http) ? version->size : hash_seed());
    TRY(bytes_check(&identity, err));
    out->modified = version->modified;
    return fingerprint(bytes_span(&identity), &out->version, err);
}

static int produce(void *context, struct filling *filling, struct error *err)
{
    struct http *http = context;
    return whole_produce(&http->route, pinned_version(http), filling, err)
               ? fail_within(err, "%s", http->obstacle)
               : 0;
}

int http_open(const char *location, const struct open_options *options,
              const struct credentials *credentials, struct http_object *out, struct error *err)
{
    struct http *http;
    NEW(http, 1, err);
    source_init(out->file.source = &http->source, &http_ops, 0);
    http->source.concurrency = MAX_CONNECTIONS;
    http->source.overread = 64 * KIB;
    TRY(route_open(&http->route, location, credentials, options->timeout_ms, err));
    out->address = http->route.target.address;
    TRY(retry_run(&http->route.target.retry, make_contact, http, err));
    http->source.size = http->version.size;
    out->file.advice = http->obstacle;
    out->has_version = pinned_version(http);
    out->produce = http->obstacle ? produce : NULL;
    return set_version(&out->file, http, err);
}
