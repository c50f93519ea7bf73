/* One tensor on the wire: an announcement, data frames, and their end. Its data is its buffers one
 * after another, without padding. */
#pragma once

#include "codec/volume/volume.h"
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

/* Sends the bytes that belong at `offset` as frames. */
int data_write_piece(struct connection *c, uint32_t stream, struct span piece, uint64_t offset,
                     struct error *err);
/* Sends slices as frames, and then the end. */
int data_write(struct connection *c, uint32_t stream, const struct slice *ranges, size_t count,
               struct error *err);
int data_write_item(struct connection *c, uint32_t stream, const struct volume *volume,
                    const struct item *item, struct error *err);

bool is_empty_frame(const struct header *header);

struct inflow {
    uint64_t size, received;
};

/* Checks a TENSOR_DATA or TENSOR_DATA_END against what came before. Leaves the frame's bytes, which
 * belong at `frame->offset`, to be read; after EPROTO nothing of the message is left. */
int inflow_accept(struct connection *c, const struct header *header, struct inflow *inflow,
                  struct extent *frame, struct error *err);
