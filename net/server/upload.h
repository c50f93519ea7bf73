/* What is on its way into the store: a tensor, a composite's tensors one after another, or the
 * bytes of a container. It is invisible until it is whole, valid and on the disk. */
#pragma once

#include "codec/volume/builder.h"
#include "net/server/store.h"
#include "net/wire/transfer.h"

struct upload {
    struct store_draft draft;
    struct bytes announced; /* The key of its messages, */
    struct span key;        /* and the part of that under which it is stored. */
    struct source *file;
    struct volume *volume; /* Both NULL for a container. */
    struct builder *builder;
    uint64_t size, descriptor_bytes;
    struct inflow inflow; /* Of the tensor that was announced last. */
    bool receiving;
};

int upload_new(struct store *store, struct span announced, struct upload **out, struct error *err);
/* Discards it, unless it was published. */
void upload_free(struct upload *upload);
DEFINE_AUTO(upload_free)

int upload_announce(struct upload *upload, const struct announcement *announcement,
                    struct error *err);
/* After a tensor's data has ended. If it was the last, publishes the upload. */
int upload_end_tensor(struct upload *upload, bool *published, struct error *err);
