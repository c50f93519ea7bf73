#include "net/wire/message.h"

#include "codec/format/layout.h"

enum { HEADER_SIZE = 12, PAYLOAD_STEP = 16 << 10, LONGEST_PONG = 1024 };

/* The first row that matches is used, in either direction. From 0xF0 on the codes are ours. */
static const struct {
    uint32_t wire;
    int code;
} error_codes[] = {
    {0x01, EPROTONOSUPPORT},
    {0x02, ENOENT},
    {0x02, EISDIR},
    {0x02, ENOTDIR},
    {0x05, ENODEV},
    {0x06, EPROTO},
    {0x06, EBADMSG},
    {0x07, EMSGSIZE},
    {0x08, EDOM},
    {0xF0, ESTALE},
    {0xF1, EPERM},
    {0xF2, EDQUOT},
    {0xF2, ENOSPC},
    {0xF4, EDAMAGED},
    {0xF5, ECOMM},
    {0xF3, EIO},
};

int message_read_header(struct connection *c, struct header *header, struct error *err)
{
    _Static_assert(sizeof *header == HEADER_SIZE, "a header is read as it lies on the wire");
    c->active_at = clock_ms();
    TRY(connection_read(c, header, HEADER_SIZE, err));
    if (header->size > c->own_limit)
        return fail(err, EMSGSIZE, "a message of %u bytes is over the limit of %u", header->size,
                    c->own_limit);
    return 0;
}

int message_read_payload(struct connection *c, const struct header *header, struct bytes *payload,
                         struct error *err)
{
    for (payload->size = 0; payload->size < header->size;) {
        size_t step = min_u64(header->size - payload->size, PAYLOAD_STEP);
        void *room = bytes_grow(payload, step);
        TRY(room ? connection_read(c, room, step, err) : fail_memory(err));
    }
    return 0;
}

int message_write_header(struct connection *c, struct header header, struct error *err)
{
    if (c->torn)
        return fail(err, ECONNRESET, "the connection broke");
    if (header.size > c->peer_limit)
        return fail(err, EMSGSIZE, "a message of %u bytes is over the peer's limit of %u",
                    header.size, c->peer_limit);
    c->active_at = clock_ms();
    return connection_write(c, span_at(&header, HEADER_SIZE), err);
}

int message_write(struct connection *c, uint32_t type, uint32_t stream, const struct bytes *payload,
                  struct error *err)
{
    TRY(bytes_check(payload, err));
    TRY(message_write_header(c, (struct header){type, stream, (uint32_t)payload->size}, err));
    return connection_write(c, bytes_span(payload), err);
}

int message_answer_ping(struct connection *c, const struct header *header, struct error *err)
{
    AUTO_BYTES struct bytes payload = {0};
    TRY(message_read_payload(c, header, &payload, err));
    payload.size = min_u64(payload.size, min_u64(LONGEST_PONG, c->peer_limit));
    return message_write(c, PONG, header->stream, &payload, err);
}

int message_write_error(struct connection *c, uint32_t stream, const struct error *problem,
                        struct error *err)
{
    AUTO_BYTES struct bytes payload = {0};
    struct span text = span_at(problem->text, min_u64(strlen(problem->text), c->peer_limit - 8));
    size_t row = 0;
    while (row + 1 < COUNT_OF(error_codes) && error_codes[row].code != problem->code)
        row++;
    while (!utf8_valid(text))
        text.size--;
    bytes_number(&payload, error_codes[row].wire, 4);
    bytes_counted(&payload, text, 4);
    return message_write(c, ERROR_MESSAGE, stream, &payload, err);
}

void message_parse_error(const struct connection *c, struct span payload, struct error *problem)
{
    struct cursor in = {payload, false};
    uint64_t wire = cursor_number(&in, 4);
    struct span text = cursor_counted(&in, 4);
    size_t row = 0;
    while (row + 1 < COUNT_OF(error_codes) && error_codes[row].wire != wire)
        row++;
    text.size = min_u64(text.size, 600);
    error_set(problem, error_codes[row].code, "the %s says: %.*s (error 0x%02" PRIX64 ")",
              connection_is_clients(c) ? "server" : "client", SPAN_FORMAT(text), wire);
}

bool error_is_our_refusal(struct span payload)
{
    uint64_t wire = cursor_number(&(struct cursor){payload, false}, 4);
    return wire >= 0xF1 && wire <= 0xF3;
}

/* Keeps the layouts that we know by name; an extension's entry carries data that is skipped. */
static void take_layouts(struct cursor *in, struct request *request)
{
    request->layout_count = 0;
    for (uint64_t left = cursor_number(in, 2); left && !in->overrun; left--) {
        uint8_t tag = (uint8_t)cursor_number(in, 1);
        if (tag_is_private(tag))
            cursor_counted(in, 2);
        else if (layout_is_known(tag) && !memchr(request->layouts, tag, request->layout_count))
            request->layouts[request->layout_count++] = tag;
    }
}

int hello_write(struct connection *c, uint32_t type, uint32_t stream, uint64_t capabilities,
                struct error *err)
{
    static const uint8_t only_zero[1];
    AUTO_BYTES struct bytes payload = {0};
    uint8_t layouts[16];
    size_t count = 0;
    for (size_t i = 0; layout_at(i); i++)
        if (!tag_is_private(layout_at(i)->tag))
            layouts[count++] = layout_at(i)->tag;
    bytes_number(&payload, PROTOCOL_VERSION, 4);
    bytes_number(&payload, c->own_limit, 4);
    bytes_number(&payload, capabilities, 8);
    bytes_counted(&payload, span_at(layouts, count), 2);
    bytes_counted(&payload, span_at(only_zero, 1), 2); /* Devices: the CPU. */
    bytes_counted(&payload, span_at(only_zero, 1), 2); /* Memory classes: standard. */
    return message_write(c, type, stream, &payload, err);
}

static bool lists_zero(struct span list)
{
    return !list.size || memchr(list.data, 0, list.size);
}

int hello_parse(struct connection *c, struct span payload, struct hello *hello, struct error *err)
{
    struct cursor in = {payload, false};
    struct request ignored;
    hello->version = (uint32_t)cursor_number(&in, 4);
    hello->limit = (uint32_t)cursor_number(&in, 4);
    hello->capabilities = cursor_number(&in, 8);
    take_layouts(&in, &ignored);
    hello->takes_host_memory = lists_zero(cursor_counted(&in, 2));
    if (in.rest.size) /* The list of memory classes may be missing altogether. */
        hello->takes_host_memory &= lists_zero(cursor_counted(&in, 2));
    PROTOCOL_RULE(!in.overrun, err, "the HELLO is cut short");
    if (hello->version < PROTOCOL_VERSION)
        return fail(err, EPROTONOSUPPORT, "protocol version %u is not supported (only 1 is)",
                    hello->version);
    PROTOCOL_RULE(hello->limit >= SMALLEST_MESSAGE_LIMIT, err,
                  "max_message_size %u is too small for any tensor", hello->limit);
    c->peer_limit = hello->limit;
    return 0;
}

int request_write(struct connection *c, uint32_t stream, const struct request *request,
                  struct error *err)
{
    AUTO_BYTES struct bytes payload = {0};
    bytes_counted(&payload, request->key, 4);
    bytes_counted(&payload, span_at(request->layouts, request->layout_count), 2);
    bytes_number(&payload, request->device, 1);
    bytes_number(&payload, max_u64(request->min_alignment, 1), 4);
    bytes_number(&payload, request->flags, 4);
    return message_write(c, TENSOR_REQUEST, stream, &payload, err);
}

int request_parse(struct span payload, struct request *request, struct error *err)
{
    struct cursor in = {payload, false};
    request->key = cursor_counted(&in, 4);
    take_layouts(&in, request);
    request->device = (uint8_t)cursor_number(&in, 1);
    request->min_alignment = (uint32_t)cursor_number(&in, 4);
    request->flags = (uint32_t)cursor_number(&in, 4);
    PROTOCOL_RULE(!in.overrun && !in.rest.size, err,
                  "the request's fields do not fill its payload");
    PROTOCOL_RULE(utf8_valid(request->key), err, "the key is not UTF-8");
    PROTOCOL_RULE(is_power_of_two(request->min_alignment), err,
                  "min_alignment is not a power of two");
    PROTOCOL_RULE(request->flags < 2 * PARALLEL_OK, err, "a reserved request flag is set");
    return 0;
}
