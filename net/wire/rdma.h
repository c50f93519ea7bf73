/* A tensor's data over the fabric. The sender puts one piece at a time in its window and says so,
 * and the receiver reads it there. Either end may give up at any piece, and the rest of the
 * connection's data then goes in frames. docs/protocol.md has the messages. */
#pragma once

#include "codec/source/source.h"
#include "net/wire/message.h"

/* After the greeting: has the connection use the fabric, if that works and the peer offers RDMA.
 * `fabric` may be NULL. */
void rdma_agree(struct connection *c, struct fabric *fabric, const struct hello *hello);
/* What to offer in a greeting. */
uint64_t rdma_capability(const struct fabric *fabric);
/* From now on, the connection's data goes in frames. */
void rdma_give_up(struct connection *c, const struct error *reason);
/* For a client that has accepted some of a tensor's data: if that was never offered over the
 * fabric, it is a fallback. */
void rdma_note_frame(struct connection *c, struct extent frame);

/* For the sender. Each sets `*agreed` if the receiver goes along; otherwise it is frames. */

/* Offers the tensor that was just announced. */
int rdma_offer(struct connection *c, uint32_t stream, uint64_t size, bool *agreed,
               struct error *err);
/* Where a piece is to be put once the offer was taken: WINDOW_SIZE bytes, which stay as they are
 * if the receiver gives up. */
uint8_t *rdma_window(struct connection *c);
/* Waits until the receiver has read that piece. */
int rdma_hand_over(struct connection *c, uint32_t stream, struct extent piece, bool *agreed,
                   struct error *err);

/* For the receiver. Each reads the payload of a message, and answers it. */

struct rdma_offer {
    bool is_taken;
    uint8_t address[MAX_PORT_ADDRESS];
    size_t address_size;
    uint64_t start, key;
};

/* An RDMA_REGISTER for a tensor of `size` bytes. */
int rdma_take_offer(struct connection *c, const struct header *header, uint64_t size,
                    struct rdma_offer *offer, struct error *err);
/* An RDMA_PIECE, which must be the start of what is `missing`. Its `*size` bytes are then the next
 * that the connection reads. They are none if the fabric has failed. */
int rdma_take_piece(struct connection *c, const struct header *header, struct rdma_offer *offer,
                    struct extent missing, uint64_t *size, struct error *err);
