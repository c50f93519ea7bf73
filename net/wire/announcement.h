/* The message that starts a tensor on the wire. */
#pragma once

#include "net/wire/message.h"

/* A TENSOR_DESCRIPTOR, or a TENSOR_PUT, which has a key in place of the shard fields. */
struct announcement {
    struct span key, descriptor;
    uint64_t size;
    uint32_t shard, shards;
};

int announcement_write(struct connection *c, uint32_t type, uint32_t stream,
                       const struct descriptor *d, struct announcement announcement,
                       struct error *err);
/* Decodes the descriptor into `d`, and checks that it agrees with the rest. */
int announcement_parse(uint32_t type, struct span payload, struct announcement *out,
                       struct descriptor *d, struct error *err);

/* Announces a one-dimensional uint8 tensor. */
int announce_bytes(struct connection *c, uint32_t type, uint32_t stream, struct span key,
                   uint64_t size, struct error *err);
