#include "net/http/http.h"

#include "codec/base/hash.h"
#include "net/http/range.h"
#include "net/http/whole.h"

struct http {
    struct source source;
    struct route route;
    struct version version;
    const char *obstacle; /* To reading it in ranges, or NULL. */
    atomic_bool may_be_cut;
};

static int http_fetch(struct source *source, struct landing *landing, uint64_t offset,
                      struct error *err)
{
    struct http *http = (struct http *)source;
    return range_fetch(&http->route, &http->version, landing, offset, err);
}

static int http_describe(struct source *source, json_t *status, struct error *err)
{
    return retry_describe(&((struct http *)source)->route.target->retry, status, err);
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
    (void)err;
    return http->obstacle || piece.size > 1 ? ENOUGH : 0;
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

int http_identity(const struct short_text *address, const struct version *version,
                  struct short_text *out, struct error *err)
{
    AUTO_BYTES struct bytes identity = {0};
    bytes_printf(&identity, "%s\n%s\n%" PRIu64, address->text, version->validator.text,
                 version->size);
    TRY(bytes_check(&identity, err));
    return fingerprint(bytes_span(&identity), out, err);
}

static int produce(void *context, struct filling *filling, struct error *err)
{
    struct http *http = context;
    return whole_produce(&http->route, pinned_version(http), filling, &http->may_be_cut, err)
               ? fail_within(err, "%s", http->obstacle)
               : 0;
}

int http_open(struct target *target, const char *location, struct http_object *out,
              struct error *err)
{
    struct http *http;
    NEW(http, 1, err);
    source_init(out->file.source = &http->source, &http_ops, 0);
    http->source.concurrency = MAX_CONNECTIONS;
    http->source.overread = HTTP_OVERREAD;
    TRY(route_open(&http->route, target, location, err));
    TRY(http_address(location, &out->address, err));
    TRY(retry_run(&http->route.target->retry, make_contact, http, err));
    http->source.size = http->version.size;
    out->file.advice = http->obstacle;
    out->has_version = pinned_version(http);
    out->produce = http->obstacle ? produce : NULL;
    out->may_be_cut = &http->may_be_cut;
    out->file.modified = http->version.modified;
    struct version unique = {.size = hash_seed()};
    return http_identity(&out->address, out->has_version ? &http->version : &unique,
                         &out->file.version, err);
}
