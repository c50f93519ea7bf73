/* What follows a tensor's announcement: its data, and the end of that. The data is its buffers one
 * after another, without padding. */
#pragma once

#include "codec/volume/volume.h"
#include "net/wire/announcement.h"
#include "net/wire/rdma.h"

/* The data of the tensor that was just announced, on its way out: over the fabric if the peer
 * agrees, or else in frames. */
struct outflow {
    struct connection *c;
    uint32_t stream;
    uint64_t sent;
    bool by_rdma;
    size_t staged; /* The next bytes, which are in the window. */
};

/* An outflow that is only initialised, and not begun, goes in frames. */
int outflow_begin(struct connection *c, uint32_t stream, uint64_t size, struct outflow *out,
                  struct error *err);
int outflow_write(struct outflow *flow, struct span piece, struct error *err);
int outflow_write_slice(struct outflow *flow, struct slice range, struct error *err);
int outflow_end(struct outflow *flow, struct error *err);

/* Each sends all of a tensor's data, and the end. */
int data_write(struct connection *c, uint32_t stream, const struct slice *ranges, size_t count,
               struct error *err);
int data_write_item(struct connection *c, uint32_t stream, const struct volume *volume,
                    const struct item *item, struct error *err);

bool is_empty_frame(const struct header *header);

struct inflow {
    uint64_t size, received;
    bool was_offered; /* Over the fabric. */
    struct rdma_offer offer;
};

/* Whether it is a message for inflow_accept(). */
bool is_about_data(const struct header *header);
/* Checks a message against what came before. Leaves the bytes that it brings, which belong at
 * `frame->offset`, to be read; after EPROTO nothing of the message is left. */
int inflow_accept(struct connection *c, const struct header *header, struct inflow *inflow,
                  struct extent *frame, struct error *err);
