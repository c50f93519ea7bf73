#include "net/http/request.h"

#define LONGEST_DOCUMENT (64 * KIB)

struct exchange {
    const struct request *request;
    struct answer *answer;
    CURL *transfer;
    uint64_t sent;
    bool is_redirected; /* But not by S3, whose listings give the validators as they are. */
    bool accepted;      /* The body goes to the request's `take`, */
    struct bytes body;  /* or else here. */
    int outcome;        /* Of the last callback. After -1, `reason` says why. */
    struct error reason;
};

static bool is_wanted(const struct exchange *x)
{
    long status = 0;
    curl_easy_getinfo(x->transfer, CURLINFO_RESPONSE_CODE, &status);
    return x->request->accept && status / 100 == 2;
}

static int accept_answer(struct exchange *x, struct error *err)
{
    x->accepted = true;
    TRY(answer_read(x->transfer, x->answer, err));
    if (x->is_redirected)
        TRY(answer_tie_to_path(x->answer, x->request->url, err));
    if (x->request->is_paged)
        TRY(answer_read_next(x->transfer, x->answer, err));
    return x->request->accept(x->request->context, x->answer, err);
}

static int take_body(struct exchange *x, struct span piece, struct error *err)
{
    int outcome = !x->accepted && is_wanted(x) ? accept_answer(x, err) : 0;
    if (outcome)
        return outcome;
    if (x->accepted)
        return x->request->take(x->request->context, piece, err);
    bytes_put(&x->body, piece);
    return x->body.size > LONGEST_DOCUMENT ? ENOUGH : 0;
}

static size_t on_body(char *data, size_t one, size_t size, void *context)
{
    struct exchange *x = context;
    (void)one;
    x->outcome = take_body(x, span_at(data, size), &x->reason);
    return x->outcome ? 0 : size;
}

static size_t on_payload(char *out, size_t one, size_t room, void *context)
{
    struct exchange *x = context;
    const struct payload *payload = x->request->payload;
    size_t size = min_u64(room, payload->size - x->sent);
    (void)one;
    x->outcome = read_at(payload->fd, out, size, x->sent, &x->reason);
    x->sent += size;
    return x->outcome ? CURL_READFUNC_ABORT : size;
}

/* libcurl starts again if a connection that it had kept turns out to be dead. */
static int on_rewind(void *context, curl_off_t offset, int whence)
{
    (void)whence;
    ((struct exchange *)context)->sent = (uint64_t)offset;
    return CURL_SEEKFUNC_OK;
}

static int prepare(struct exchange *x, struct channel *channel, struct error *err)
{
    const struct request *request = x->request;
    CURL *transfer = x->transfer = channel->transfer;
    curl_easy_setopt(transfer, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(transfer, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(transfer, CURLOPT_WRITEDATA, x);
    if (request->payload) {
        curl_easy_setopt(transfer, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(transfer, CURLOPT_INFILESIZE_LARGE, (curl_off_t)request->payload->size);
        curl_easy_setopt(transfer, CURLOPT_READFUNCTION, on_payload);
        curl_easy_setopt(transfer, CURLOPT_READDATA, x);
        curl_easy_setopt(transfer, CURLOPT_SEEKFUNCTION, on_rewind);
        curl_easy_setopt(transfer, CURLOPT_SEEKDATA, x);
    }
    if (!request->range.size)
        return 0;
    return channel_add_header(channel, err, "Range: bytes=%" PRIu64 "-%" PRIu64,
                              request->range.offset,
                              request->range.offset + request->range.size - 1);
}

static int run(struct exchange *x, struct channel *channel, uint64_t silence_ms, struct error *err)
{
    TRY(prepare(x, channel, err));
    int result = channel_run(channel, silence_ms, err);
    if (result == 0 && !x->accepted && is_wanted(x)) /* Its body is empty. */
        x->outcome = accept_answer(x, &x->reason);
    if (x->outcome < 0) {
        *err = x->reason;
        return -1;
    }
    if (x->outcome == ENOUGH)
        result = 0;
    if (result != 0 || x->accepted)
        return result;
    document_parse(bytes_span(&x->body), &x->answer->document);
    return answer_read(x->transfer, x->answer, err);
}

/* Succeeds if there is an answer, whatever it says. */
static int exchange(struct target *target, const struct request *request, const char *region,
                    uint64_t silence_ms, struct answer *answer, struct error *err)
{
    struct exchange x = {request, answer, .is_redirected = request->url && !target->s3};
    struct aim aim = {request->object,
                      request->query,
                      request->url,
                      region,
                      request->payload ? request->payload->digest : NULL,
                      clock_ms() + silence_ms};
    struct channel *channel;
    answer_free(answer);
    TRY(channel_take(&target->channels, &channel, err));
    bool failed = target_aim(target, &aim, channel, err) || run(&x, channel, silence_ms, err);
    channel_give_back(&target->channels, channel);
    bytes_free(&x.body);
    return failed ? -1 : 0;
}

static int exchange_in_region(struct target *target, const struct request *request,
                              uint64_t silence_ms, struct answer *answer, struct error *err)
{
    if (!target->s3)
        return exchange(target, request, NULL, silence_ms, answer, err);
    struct short_text region = s3_region(target->s3);
    TRY(exchange(target, request, region.text, silence_ms, answer, err));
    const char *named = answer->region ? answer->region : answer->document.region;
    bool misplaced = answer->status / 100 == 3 || answer->status == 400;
    if (!misplaced || request->url || strcmp(named, region.text) == 0 ||
        !s3_set_region(target->s3, named))
        return 0;
    region = s3_region(target->s3);
    return exchange(target, request, region.text, silence_ms, answer, err);
}

/* The quota of a host that redirects does not bind the one that it sends us to. */
static void obey(struct retry *retry, const struct answer *answer)
{
    if (answer->retry_after_ms)
        retry_hold(retry, answer->retry_after_ms);
    else if (answer->quota_wait_ms && !answer_is_redirect(answer))
        retry_hold(retry, answer->quota_wait_ms);
}

/* A wrong address, like wrong keys, should not take the whole timeout to be told. */
static void judge_failure(struct target *target, const struct answer *answer,
                          struct attempt *attempt, struct error *err)
{
    bool link_failed = err->code == ECONNRESET || err->code == ETIMEDOUT;
    if (link_failed && !answer->status && !target->has_worked && !target->retry.failing)
        err->code = EHOSTUNREACH;
    attempt->peer_is_busy = answer_is_transient(answer) || err->code == EAGAIN;
    if (target->s3 && target->has_worked && answer_blames_old_keys(answer) &&
        !target->s3->keyring.profile.keys_in_environment) {
        target->s3->keyring.refused = true;
        attempt->peer_is_busy = true;
    }
}

int request_send(struct target *target, const struct request *request, struct attempt *attempt,
                 struct answer *answer, struct error *err)
{
    attempt->peer_is_busy = clock_ms() < target->retry.held_until;
    if (attempt->peer_is_busy)
        return fail(err, EAGAIN, "the server asks us to wait");
    uint64_t token = bearer_number(&target->bearer);
    int result = exchange_in_region(target, request, attempt->silence_ms, answer, err);
    obey(&target->retry, answer);
    if (result == 0 && answer_is_success(answer)) {
        target->has_worked = true;
        return 0;
    }
    if (result == 0)
        answer_fail(answer, err);
    if (result == 0 && target->explain)
        target->explain(target, answer, err);
    judge_failure(target, answer, attempt, err);
    attempt->peer_is_busy |= answer->status == 401 && bearer_renew(&target->bearer, token);
    return -1;
}

int request_follow(struct target *target, struct request request, struct attempt *attempt,
                   struct answer *answer, unsigned *redirects, struct error *err)
{
    AUTO(free) char *url = NULL;
    for (*redirects = 0; *redirects <= MAX_REDIRECTS; ++*redirects) {
        if (request_send(target, &request, attempt, answer, err) == 0)
            return 0;
        if (!answer_is_redirect(answer))
            return -1;
        free(url);
        request.url = url = TAKE(answer->location);
    }
    return fail_redirects(err);
}
