/* A multipart upload. Each part is gathered in a scratch file, so that memory does not grow with
 * it, and is sent by a thread of its own while the next ones are gathered. */
#include "net/http/upload.h"

#include <openssl/evp.h>
#include <stdio.h>

#include "net/http/address.h"
#include "net/http/request.h"

#define SMALLEST_PART (8 * MIB)
#define LARGEST_PART (5 * GIB)

enum {
    MAX_PARTS = 10000,
    PLANNED_PARTS = 9000, /* The others are for what compression may add. */
    SLOTS = 8,
    ABORT_TIMEOUT_MS = 5000,
};

DEFINE_AUTO(EVP_MD_CTX_free)

/* A request, and the answer to its last attempt. */
struct call {
    struct target *target;
    struct request request;
    struct answer answer;
};

struct slot {
    struct upload *upload;
    unsigned number; /* Of the part that it holds, from 1. */
    struct payload payload;
    pthread_t thread;
    bool started;
    atomic_bool finished;
    char *etag; /* Once it is finished; or NULL, and then `failure` says why. */
    struct error failure;
};

struct upload {
    struct sink sink;
    struct target *target;
    struct bytes id; /* Escaped. */
    uint64_t part_size;
    unsigned started, listed; /* Parts. The next to start is being gathered. */
    struct bytes list;        /* The body that completes the upload. */
    struct slot slots[SLOTS];
    atomic_bool cancelled;
    bool aborted;
};

static int try_call(struct attempt *attempt, struct error *err)
{
    struct call *call = attempt->context;
    answer_free(&call->answer);
    return request_send(call->target, &call->request, attempt, &call->answer, err);
}

static int set_digest(struct payload *payload, struct error *err)
{
    AUTO(EVP_MD_CTX_free) EVP_MD_CTX *hash = EVP_MD_CTX_new();
    uint8_t piece[32 * KIB];
    bool hashed = hash && EVP_DigestInit(hash, EVP_sha256());
    for (uint64_t at = 0; hashed && at < payload->size; at += sizeof piece) {
        size_t size = min_u64(sizeof piece, payload->size - at);
        TRY(interrupt_check(err));
        TRY(read_at(payload->fd, piece, size, at, err));
        hashed = EVP_DigestUpdate(hash, piece, size);
    }
    if (!hashed || !EVP_DigestFinal(hash, piece, NULL))
        return fail(err, EIO, "cannot compute SHA-256");
    format_hex(span_at(piece, sizeof payload->digest / 2), payload->digest);
    return 0;
}

/* The query is spelled as it is signed, which libcurl 7 does not see to: sorted, each with "=". */
static int send_request(struct upload *upload, const char *method, unsigned part,
                        struct payload *payload, struct answer *out, struct error *err)
{
    AUTO_BYTES struct bytes query = {0};
    if (part)
        bytes_printf(&query, "partNumber=%u&", part);
    bytes_printf(&query, "%s=%.*s", upload->id.size ? "uploadId" : "uploads",
                 SPAN_FORMAT(bytes_span(&upload->id)));
    TRY(bytes_check(&query, err));
    if (payload)
        TRY(set_digest(payload, err));
    struct call call = {
        .target = upload->target,
        .request = {.method = method, .query = (const char *)query.data, .payload = payload}};
    int result = retry_run(&upload->target->retry, try_call, &call, err);
    *out = call.answer;
    return result;
}

static void *send_part(void *argument)
{
    AUTO_ANSWER struct answer answer = {0};
    struct slot *slot = argument;
    struct error *err = &slot->failure;
    interrupt_set(interrupt_on_flag(&slot->upload->cancelled));
    if (send_request(slot->upload, "PUT", slot->number, &slot->payload, &answer, err) == 0) {
        if (answer.etag && !strpbrk(answer.etag, "<&"))
            slot->etag = TAKE(answer.etag);
        else
            error_set(err, EPROTO, "the server's answer has no usable ETag");
    }
    slot->finished = true;
    return NULL;
}

static int start_part(struct upload *upload, struct error *err)
{
    struct slot *slot = &upload->slots[upload->started % SLOTS];
    if (upload->started == MAX_PARTS)
        return fail(err, EFBIG, "the object needs more than %d parts", MAX_PARTS);
    slot->number = ++upload->started;
    slot->finished = false;
    TRY(thread_start(&slot->thread, send_part, slot, err));
    slot->started = true;
    return 0;
}

/* Waits for the oldest part, and frees its slot. */
static int list_part(struct upload *upload, struct error *err)
{
    struct slot *slot = &upload->slots[upload->listed++ % SLOTS];
    while (!slot->finished)
        TRY(wait_ms(2, err));
    pthread_join(slot->thread, NULL);
    slot->started = false;
    slot->payload.size = 0;
    AUTO(free) char *etag = TAKE(slot->etag);
    if (!etag) {
        *err = slot->failure;
        return fail_within(err, "part %u", slot->number);
    }
    bytes_printf(&upload->list, "<Part><PartNumber>%u</PartNumber><ETag>%s</ETag></Part>",
                 slot->number, etag);
    return 0;
}

static int gather(struct payload *payload, struct span data, struct error *err)
{
    if (payload->fd < 0)
        TRY(open_scratch(NULL, &payload->fd, err));
    if (write_at(payload->fd, data, payload->size, err) != 0)
        return fail_within(err, "a scratch file in $TMPDIR or /var/tmp");
    payload->size += data.size;
    return 0;
}

/* All parts but the last have one size, as some stores demand. */
static void upload_expect(struct sink *sink, uint64_t size)
{
    uint64_t even = round_up(divide_up(size, PLANNED_PARTS), MIB);
    ((struct upload *)sink)->part_size = min_u64(max_u64(even, SMALLEST_PART), LARGEST_PART);
}

/* A full part starts only when more follows, so the last one is never empty. */
static int upload_write(struct sink *sink, struct span data, struct error *err)
{
    struct upload *upload = (struct upload *)sink;
    for (struct cursor in = {data, false}; in.rest.size;) {
        struct payload *part = &upload->slots[upload->started % SLOTS].payload;
        uint64_t room = upload->part_size - part->size;
        TRY(room ? gather(part, cursor_take(&in, min_u64(room, in.rest.size)), err)
                 : start_part(upload, err));
        if (upload->started - upload->listed == SLOTS)
            TRY(list_part(upload, err));
    }
    return 0;
}

static int upload_finish(struct sink *sink, struct error *err)
{
    AUTO_ANSWER struct answer answer = {0};
    struct upload *upload = (struct upload *)sink;
    struct payload *payload = &upload->slots[0].payload;
    TRY(start_part(upload, err));
    while (upload->listed < upload->started)
        TRY(list_part(upload, err));
    bytes_printf(&upload->list, "</CompleteMultipartUpload>");
    TRY(bytes_check(&upload->list, err));
    TRY(gather(payload, bytes_span(&upload->list), err));
    if (send_request(upload, "POST", 0, payload, &answer, err) != 0)
        return fail_within(err, "cannot complete the upload");
    if (strcmp(answer.document.root, "CompleteMultipartUploadResult") != 0)
        return fail(err, EPROTO, "the server does not confirm that the upload is complete");
    return 0;
}

static int begin(struct upload *upload, struct error *err)
{
    AUTO_ANSWER struct answer answer = {0};
    TRY(send_request(upload, "POST", 0, &(struct payload){.fd = -1}, &answer, err));
    if (!*answer.document.upload_id)
        return fail(err, EPROTO, "the server's answer has no UploadId");
    put_escaped(&upload->id, span_of(answer.document.upload_id));
    bytes_printf(&upload->list,
                 "<CompleteMultipartUpload xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">");
    return bytes_check(&upload->id, err);
}

static void *send_abort(void *argument)
{
    AUTO_ANSWER struct answer answer = {0};
    struct upload *upload = argument;
    struct error err;
    upload->aborted =
        send_request(upload, "DELETE", 0, NULL, &answer, &err) == 0 || err.code == ENOENT;
    return NULL;
}

/* On a new thread, which whatever interrupted this one does not reach. */
static void abort_upload(struct upload *upload)
{
    struct retry *retry = &upload->target->retry;
    struct error ignored;
    pthread_t thread;
    upload->cancelled = true;
    for (struct slot *slot = upload->slots; slot < upload->slots + SLOTS; slot++)
        if (slot->started)
            pthread_join(slot->thread, NULL);
    retry->timeout_ms = min_u64(retry->timeout_ms, ABORT_TIMEOUT_MS);
    if (thread_start(&thread, send_abort, upload, &ignored) == 0)
        pthread_join(thread, NULL);
}

static void upload_free(struct upload *upload)
{
    for (struct slot *slot = upload->slots; slot < upload->slots + SLOTS; slot++) {
        close_at_exit(&slot->payload.fd);
        free(slot->etag);
    }
    bytes_free(&upload->list);
    bytes_free(&upload->id);
    target_close(upload->target);
    free(upload);
}

DEFINE_AUTO(upload_free)

int volume_upload(struct volume *volume, const struct write_options *options, const char *location,
                  const struct credentials *credentials, uint64_t timeout_ms, struct error *err)
{
    AUTO(upload_free) struct upload *upload = NULL;
    if (!*s3_key(location))
        return fail(err, EINVAL, "the address must be s3://BUCKET/KEY");
    NEW(upload, 1, err);
    upload->sink =
        (struct sink){.expect = upload_expect, .write = upload_write, .finish = upload_finish};
    for (size_t i = 0; i < SLOTS; i++)
        upload->slots[i] = (struct slot){.upload = upload, .payload.fd = -1};
    TRY(target_open(location, credentials, timeout_ms, &upload->target, err));
    TRY(begin(upload, err));
    if (volume_write_to(volume, options, &upload->sink, err) == 0)
        return 0;
    abort_upload(upload);
    return upload->aborted ? -1 : fail_within(err, "the upload failed, and could not be aborted");
}
