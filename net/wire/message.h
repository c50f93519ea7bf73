/* The messages of Level 3. A payload that breaks the protocol is EPROTO. */
#pragma once

#include "codec/format/descriptor.h"
#include "net/wire/connection.h"

enum message_type {
    CLIENT_HELLO = 1,
    SERVER_HELLO,
    TENSOR_REQUEST,
    TENSOR_DESCRIPTOR,
    TENSOR_DATA,
    TENSOR_DATA_END,
    TENSOR_PUT,
    TENSOR_PUT_ACK,
    ERROR_MESSAGE,
    PING,
    PONG,
    RDMA_REGISTER,
    RDMA_READY,
    RDMA_PIECE = 0xF0, /* Ours, and only for a peer that has taken an rkey of ours. */
    RDMA_TAKEN,
};

enum { PROTOCOL_VERSION = 1, SMALLEST_MESSAGE_LIMIT = 16 };
enum { CAN_TRANSCODE = 1 << 0, CAN_SEND_SHARDS = 1 << 1, RDMA_DATA_PLANE = 1 << 2 };
enum { ALLOW_TRANSCODE = 1 << 0, PARALLEL_OK = 1 << 1 };

#define PROTOCOL_RULE(rule, err, ...)                                                              \
    do {                                                                                           \
        if (!(rule))                                                                               \
            return fail(err, EPROTO, __VA_ARGS__);                                                 \
    } while (0)

struct header {
    uint32_t type, stream, size;
};

/* A payload over our limit is EMSGSIZE, with `header` filled in. */
int message_read_header(struct connection *c, struct header *header, struct error *err);
/* Replaces the content of `payload`, which grows only as bytes arrive. */
int message_read_payload(struct connection *c, const struct header *header, struct bytes *payload,
                         struct error *err);
/* A payload over the peer's limit is EMSGSIZE, and nothing is sent. */
int message_write_header(struct connection *c, struct header header, struct error *err);
int message_write(struct connection *c, uint32_t type, uint32_t stream, const struct bytes *payload,
                  struct error *err);
/* Reads the payload of a PING and sends it back, as far as the peer allows. */
int message_answer_ping(struct connection *c, const struct header *header, struct error *err);

/* An ERROR carries a `struct error`: its code maps to the protocol's and back. */
int message_write_error(struct connection *c, uint32_t stream, const struct error *problem,
                        struct error *err);
void message_parse_error(const struct connection *c, struct span payload, struct error *problem);
/* Whether the ERROR has a code with which our server refuses something, or says that it failed. */
bool error_is_our_refusal(struct span payload);

struct hello {
    uint32_t version, limit;
    uint64_t capabilities;
    bool takes_host_memory; /* Standard memory of the CPU, which is all that we have. */
};

int hello_write(struct connection *c, uint32_t type, uint32_t stream, uint64_t capabilities,
                struct error *err);
/* Also notes the peer's limit in `c`. */
int hello_parse(struct connection *c, struct span payload, struct hello *hello, struct error *err);

struct request {
    struct span key;
    uint8_t layouts[16]; /* In order of preference, without repeats. */
    size_t layout_count;
    uint8_t device;
    uint32_t min_alignment, flags;
};

int request_write(struct connection *c, uint32_t stream, const struct request *request,
                  struct error *err);
int request_parse(struct span payload, struct request *request, struct error *err);
