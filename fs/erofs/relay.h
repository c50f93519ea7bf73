/* The relay: backing files whose bytes come from us. FUSE would cache them in single pages, which
 * is the ceiling of its speed; so EROFS caches them instead, and we are its device:
 *
 *     reader -> our mount (passthrough) -> EROFS -> a hidden FUSE mount -> us
 *
 * Each file has a range of the device until it is forgotten, since a mapping goes on
 * asking for bytes after the file is closed. */
#pragma once

#include "fs/erofs/device.h"
#include "fs/erofs/images.h"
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

struct relay_readahead {
    uint64_t stored, computed;
};

int relay_new(struct relay_reader reader, struct relay_readahead readahead, struct relay **out,
              struct error *err);
void relay_free(struct relay *relay);
/* What the kernel reads ahead in a stored file. */
uint64_t relay_readahead(struct relay *relay);

/* For files that nobody has open or mapped. Waits for what the kernel is still reading ahead. */
int relay_forget(struct relay *relay, struct key_filter gone, struct error *err);
/* Whether `key` has been opened before. */
bool relay_has(struct relay *relay, uint64_t key);

struct relay_file {
    uint64_t key;
    struct content *content; /* Not empty. */
    bool computed;
    bool direct; /* A local source is best read with O_DIRECT. */
};

/* Opens its backing file. The first time it takes over the content, which the caller then borrows.
 */
int relay_open(struct relay *relay, const struct relay_file *file, int *fd, struct error *err);
/* Opens a backing file that is only good for testing passthrough. */
int relay_open_sample(struct relay *relay, int *fd, struct error *err);
