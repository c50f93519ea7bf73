/* The relay: backing files whose bytes come from us. FUSE would cache them in single pages, which
 * is the ceiling of its speed; so EROFS caches them instead, and we are its device:
 *
 *     reader -> our mount (passthrough) -> EROFS -> a hidden FUSE mount -> us
 *
 * Each file has a range of the device for as long as the relay lasts, since a mapping goes on
 * asking for bytes after the file is closed. */
#pragma once

#include "fs/erofs/device.h"
#include "fs/tree/tree.h"

struct relay;

/* A read of a file. EROFS asks for whole pages, so it may end after the file does. */
struct relay_request {
    struct fuse_session *session;
    fuse_req_t request;
    const struct regions *file;
    bool direct; /* As it was last given to relay_open(). */
    uint64_t size, offset;
};

/* Answers as a device_reader does. */
struct relay_reader {
    void (*read)(void *context, const struct relay_request *);
    void *context;
};

int relay_new(struct relay_reader reader, uint64_t readahead, struct relay **out,
              struct error *err);
void relay_free(struct relay *relay);
uint64_t relay_readahead(struct relay *relay);

/* Whether `key` has been opened before. */
bool relay_has(struct relay *relay, uint64_t key);
/* Opens the backing file for `key`. The first time it takes over the content, which is not empty,
 * and leaves the caller borrowing it. */
int relay_open(struct relay *relay, uint64_t key, struct content *content, bool direct, int *fd,
               struct error *err);
/* Opens a backing file that is only good for testing passthrough. */
int relay_open_sample(struct relay *relay, int *fd, struct error *err);
