/* Where a server keeps what it is sent: a directory with one stream file, KEY.hry, for each item.
 * An item is invisible until it is whole, valid and on the disk. */
#pragma once

#include "codec/base/output.h"
#include "codec/volume/builder.h"
#include "net/wire/transfer.h"

struct store {
    char path[PATH_MAX];
    uint64_t limit;
    pthread_mutex_t mutex;
    uint64_t used; /* By its files, and promised to uploads. */
};

/* Creates the directory if there is none. */
int store_open(const char *path, uint64_t limit, struct store **out, struct error *err);
/* The name of the file for a key. Fails with EPERM if it cannot be stored. */
int store_file_of(struct span key, char name[PATH_MAX], struct error *err);
/* The key of a file in the store, decoded into `room`; empty for any other file. */
struct span store_key_of(const char *file_name, uint8_t *room);

/* One item on its way in: a tensor, or a composite's tensors one after another. */
struct upload {
    struct store *store;
    struct output output;
    struct volume *volume;
    struct builder *builder;
    struct bytes key;
    uint64_t size, reserved, descriptor_bytes;
    struct inflow inflow; /* Of the tensor that was announced last. */
    bool receiving;
};

int upload_new(struct store *store, struct span key, struct upload **out, struct error *err);
/* Discards it, unless it was published. */
void upload_free(struct upload *upload);
int upload_announce(struct upload *upload, const struct announcement *announcement,
                    struct error *err);
/* After a tensor's data has ended. If it was the item's last, publishes the item. */
int upload_end_tensor(struct upload *upload, bool *published, struct error *err);
