/* The answers to a TENSOR_REQUEST. */
#pragma once

#include "net/server/service.h"
#include "net/server/visitor.h"
#include "net/wire/transfer.h"

/* One connection, as the server sees it. */
struct client {
    struct service *service;
    struct connection *c;
    struct visitor visitor;
    struct holding holding;
};

/* Sends the item that the key names. */
int answer_item(struct client *client, uint32_t stream, const struct request *request,
                struct error *err);
/* Leaves `*known` false if the key is none of those in conventions.h. */
int answer_reserved(struct client *client, uint32_t stream, struct span key, bool *known,
                    struct error *err);
/* Fails with EPERM, and the reason, unless the client may change the store. */
int check_may_write(const struct client *client, struct error *err);

/* Converts a tensor to row- or column-major order, and changes `d` to match. Leaves `*out` NULL if
 * it cannot: for a quantized or sub-byte type, a composite, or over the limit. */
int transcode(struct service *service, struct offer *offer, uint32_t index, uint8_t layout,
              struct descriptor *d, struct source **out, struct error *err);
