#pragma once

#include "net/server/library.h"
#include "net/wire/transfer.h"

/* What the connections of one server share. */
struct service {
    struct library *library;
    uint64_t transcode_limit; /* Memory for all transcoding at one time. */
    _Atomic uint64_t transcoding;
};

/* Sends the item, listing or range that a request asks for. */
int answer_request(struct service *service, struct connection *c, uint32_t stream,
                   const struct request *request, struct error *err);

/* Converts a tensor to row- or column-major order, and changes `d` to match. Leaves `*out` NULL if
 * it cannot: for a quantized or sub-byte type, a composite, or over the limit. */
int transcode(struct service *service, struct offer *offer, uint32_t index, uint8_t layout,
              struct descriptor *d, struct source **out, struct error *err);
