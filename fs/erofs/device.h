/* A hidden FUSE mount that is one large file, which the kernel does not cache, with threads of its
 * own to answer for it. */
#pragma once

#include <fuse_lowlevel.h>

#include "codec/base/scope.h"

/* Must reply with exactly `size` bytes, or with an error. Its waits should end once `session` has
 * exited. */
struct device_reader {
    void (*read)(void *context, struct fuse_session *session, fuse_req_t request, size_t size,
                 uint64_t offset);
    void *context;
};

struct device;

/* Mounts a file of `size` bytes, whose reads go to `reader`. Needs CAP_SYS_ADMIN. */
int device_new(uint64_t size, struct device_reader reader, struct device **out, struct error *err);
/* Every read fails from then on, also those that were waiting. */
void device_free(struct device *device);

/* The file itself, and the connection to /dev/fuse. */
int device_file(const struct device *device);
int device_connection(const struct device *device);
