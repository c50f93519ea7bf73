#include "net/server/session.h"

#include <stdio.h>
#include <syslog.h>

#include "net/server/keys.h"
#include "net/server/upload.h"

#define MESSAGE_LIMIT (256 * KIB)
#define SILENCE_MS 60000 /* Within a message, or an answer. */
#define IDLE_MS 600000   /* Between messages. */

enum { MAX_UPLOADS = 4, MAX_CLOSED_STREAMS = 16 };

struct session {
    struct client client;
    struct hello hello;
    char subject[256]; /* What the latest message was about, for the log. */
    struct {
        uint32_t stream;
        struct upload *upload;
    } uploads[MAX_UPLOADS];
    /* Streams that got an ERROR lately. Frames that were already on their way are dropped. */
    uint32_t closed[MAX_CLOSED_STREAMS];
    size_t closed_count;
};

static struct upload **upload_slot(struct session *s, uint32_t stream, bool or_free)
{
    struct upload **free_slot = NULL;
    for (size_t i = 0; i < MAX_UPLOADS; i++) {
        if (s->uploads[i].upload && s->uploads[i].stream == stream)
            return &s->uploads[i].upload;
        if (or_free && !free_slot && !s->uploads[i].upload) {
            s->uploads[i].stream = stream;
            free_slot = &s->uploads[i].upload;
        }
    }
    return free_slot;
}

static void close_stream(struct session *s, uint32_t stream)
{
    struct upload **slot = upload_slot(s, stream, false);
    if (slot)
        upload_free(TAKE(*slot));
    s->closed[s->closed_count++ % MAX_CLOSED_STREAMS] = stream;
}

/* Tells whether the stream was closed and, if asked to, opens it again. */
static bool was_closed(struct session *s, uint32_t stream, bool reopen)
{
    bool found = false;
    for (size_t i = 0; i < MAX_CLOSED_STREAMS; i++)
        if (stream && s->closed[i] == stream) {
            s->closed[i] = reopen ? 0 : stream;
            found = true;
        }
    return found;
}

static void set_subject(struct session *s, const char *verb, struct span key)
{
    key.size = min_u64(key.size, sizeof s->subject);
    snprintf(s->subject, sizeof s->subject, "%s %.*s", verb, SPAN_FORMAT(key));
}

static int take_request(struct session *s, uint32_t stream, struct span payload, struct error *err)
{
    struct request request;
    bool is_reserved;
    TRY(request_parse(payload, &request, err));
    set_subject(s, "a request for", request.key);
    if (request.device || !s->hello.takes_host_memory)
        return fail(err, ENODEV, "this server has only the CPU's standard memory");
    if (answer_reserved(&s->client, stream, request.key, &is_reserved, err) == 0 &&
        (is_reserved || answer_item(&s->client, stream, &request, err) == 0))
        return 0;
    if (err->code == EBADMSG || err->code == EACCES) /* Our file is at fault, not the client. */
        err->code = EIO;
    return -1;
}

static int begin_upload(struct library *library, struct span key, struct upload **out,
                        struct error *err)
{
    AUTO(upload_free) struct upload *upload = NULL;
    AUTO_VISIT struct visit visit = {0};
    bool is_served;
    TRY(upload_new(library->store, key, &upload, err));
    TRY(visit_begin(library, NULL, &visit, err));
    TRY(key_is_served(&visit, upload->key, &is_served, err));
    if (is_served)
        return fail(err, EPERM, "the key belongs to a served file");
    *out = TAKE(upload);
    return 0;
}

static int take_put(struct session *s, uint32_t stream, struct span payload, struct error *err)
{
    struct service *service = s->client.service;
    struct announcement announcement;
    struct descriptor d;
    service->counters.requests[REQUEST_PUT]++;
    TRY(announcement_parse(TENSOR_PUT, payload, &announcement, &d, err));
    set_subject(s, "an upload of", announcement.key);
    TRY(check_may_write(&s->client, err));
    struct upload **slot = upload_slot(s, stream, true);
    if (!slot)
        return fail(err, EPERM, "a connection can have %d uploads at a time", MAX_UPLOADS);
    if (!*slot)
        TRY(begin_upload(service->library, announcement.key, slot, err));
    was_closed(s, stream, true);
    return upload_announce(*slot, &announcement, err);
}

static void note_stored(const struct client *client, const struct upload *upload)
{
    client->service->counters.uploads++;
    if (client->service->log)
        client->service->log(LOG_INFO, "%s: stored %.*s (%s)", client->visitor.label,
                             SPAN_FORMAT(upload->key), format_size(upload->size).text);
}

static int take_data(struct session *s, const struct header *header, struct error *err)
{
    struct upload **slot = upload_slot(s, header->stream, false);
    struct upload *upload = slot ? *slot : NULL;
    struct extent frame;
    bool published;
    if (!upload || !upload->receiving) {
        TRY(connection_read(s->client.c, NULL, header->size, err));
        /* Whoever offered RDMA may take the ERROR for declining that, and so needs another. */
        PROTOCOL_RULE(!upload && was_closed(s, header->stream, header->type == RDMA_REGISTER), err,
                      "data came without a TENSOR_PUT");
        return 0;
    }
    set_subject(s, "an upload of", upload->key);
    TRY(inflow_accept(s->client.c, header, &upload->inflow, &frame, err));
    if (header->type != TENSOR_DATA_END) {
        uint64_t start = upload->size - upload->inflow.size + frame.offset;
        struct file_position position = {upload->draft.output.fd, start};
        struct consumer file = consumer_into_file(&position);
        return connection_pour(s->client.c, frame.size, &file, err);
    }
    TRY(upload_end_tensor(upload, &published, err));
    if (published) {
        note_stored(&s->client, upload);
        upload_free(TAKE(*slot));
    }
    return message_write_header(s->client.c, (struct header){TENSOR_PUT_ACK, header->stream, 0},
                                err);
}

/* Always reads the whole message, so that a failure costs only its stream. */
static int take_message(struct session *s, const struct header *header, struct error *err)
{
    AUTO_BYTES struct bytes payload = {0};
    if (header->type == PING)
        return message_answer_ping(s->client.c, header, err);
    if (is_about_data(header))
        return take_data(s, header, err);
    TRY(message_read_payload(s->client.c, header, &payload, err));
    if (header->type == ERROR_MESSAGE)
        close_stream(s, header->stream);
    if (header->type == ERROR_MESSAGE || header->type == PONG)
        return 0;
    PROTOCOL_RULE(header->type == TENSOR_REQUEST || header->type == TENSOR_PUT, err,
                  "message type 0x%X is not one that a client sends here", header->type);
    PROTOCOL_RULE(header->stream, err, "stream 0 is reserved");
    return (header->type == TENSOR_PUT ? take_put : take_request)(s, header->stream,
                                                                  bytes_span(&payload), err);
}

static int greet(struct session *s, struct header *header, struct error *err)
{
    AUTO_BYTES struct bytes payload = {0};
    TRY(message_read_header(s->client.c, header, err));
    PROTOCOL_RULE(header->type == CLIENT_HELLO, err, "the first message must be a CLIENT_HELLO");
    TRY(message_read_payload(s->client.c, header, &payload, err));
    TRY(hello_parse(s->client.c, bytes_span(&payload), &s->hello, err));
    struct fabric *fabric = s->client.service->fabric;
    rdma_agree(s->client.c, fabric, &s->hello);
    return hello_write(s->client.c, SERVER_HELLO, header->stream,
                       CAN_TRANSCODE | CAN_SEND_SHARDS | rdma_capability(fabric), err);
}

static bool is_fatal(const struct error *problem)
{
    static const int codes[] = {ECONNRESET, ETIMEDOUT, EINTR, ENOMEM};
    for (size_t i = 0; i < COUNT_OF(codes); i++)
        if (problem->code == codes[i])
            return true;
    return false;
}

static void note_failure(const struct session *s, const struct error *problem)
{
    service_note_failure(s->client.service, s->client.visitor.label, s->subject, problem);
}

static void count_traffic(struct client *client)
{
    client->service->counters.sent += client->c->sent;
    client->service->counters.received += client->c->received;
    client->c->sent = client->c->received = 0;
}

static void note_fallback(struct client *client)
{
    struct error *trouble = &client->c->rdma.trouble;
    if (trouble->code)
        service_note_failure(client->service, client->visitor.label, "RDMA", trouble);
    trouble->code = 0;
}

/* Only ever ends by failing. `header` is then that of the message at fault. */
static int converse(struct session *s, struct header *header, struct error *err)
{
    struct connection *c = s->client.c;
    for (;;) {
        struct error problem;
        c->silence_ms = IDLE_MS;
        snprintf(s->subject, sizeof s->subject, "a message");
        count_traffic(&s->client);
        note_fallback(&s->client);
        TRY(message_read_header(c, header, err));
        c->silence_ms = SILENCE_MS;
        if (take_message(s, header, &problem) == 0)
            continue;
        *err = problem;
        if (is_fatal(&problem))
            return -1;
        note_failure(s, &problem);
        close_stream(s, header->stream);
        TRY(message_write_error(c, header->stream, &problem, err));
    }
}

static void end_uploads(struct session *s)
{
    for (size_t i = 0; i < MAX_UPLOADS; i++) {
        if (!s->uploads[i].upload)
            continue;
        set_subject(s, "an upload of", s->uploads[i].upload->key);
        note_failure(s, &(struct error){EPROTO, "the connection ended before it was whole"});
        upload_free(s->uploads[i].upload);
    }
}

void session_run(struct service *service, struct connection *c, atomic_bool *greeted)
{
    struct session s = {{service, c, .holding.offers = &service->library->offers},
                        .subject = "a greeting"};
    struct header header = {0};
    struct error err;
    struct error ignored;
    service->counters.connections++;
    service->counters.connections_ever++;
    visitor_identify(c->fd, service->trusts_everyone, &s.client.visitor);
    c->own_limit = MESSAGE_LIMIT;
    *greeted = greet(&s, &header, &err) == 0;
    if (*greeted)
        converse(&s, &header, &err);
    if (!is_fatal(&err) || err.code == ENOMEM)
        note_failure(&s, &err);
    end_uploads(&s);
    holding_end(&s.client.holding, true);
    if (!is_fatal(&err))
        message_write_error(c, header.stream, &err, &ignored);
    connection_linger(c);
    count_traffic(&s.client);
    service->counters.connections--;
}
