/* FUSE passthrough: the kernel serves a file from a backing file, without us. libfuse has calls for
 * it from 3.17 on; with an older one, this speaks that part of the protocol itself. The same goes
 * for mapping a file whose reads pass the page cache by. */
#pragma once

#include <fuse_lowlevel.h>

#include "codec/base/number.h"
#include "codec/base/scope.h"

/* Must be the first member of the session's user data. */
struct passthrough {
    struct fuse_session *session;
    bool wanted;
    bool maps_uncached; /* Wanted until `init`, and from then on had. */
    bool amend_reply;   /* The next reply is the one to INIT. */
};

/* Call these after mounting, and in the `init` operation. */
int passthrough_prepare(struct passthrough *passthrough, struct fuse_session *session,
                        struct error *err);
void passthrough_negotiate(struct passthrough *passthrough, struct fuse_conn_info *connection);

/* The kernel keeps its own reference to the file. */
int passthrough_register(const struct passthrough *passthrough, int fd, int *id, struct error *err);
/* Files that are open with this id go on working. */
void passthrough_unregister(const struct passthrough *passthrough, int id);
/* As fuse_reply_open(), with the backing file that was registered as `id`. */
int passthrough_reply_open(fuse_req_t request, struct fuse_file_info *info, int id);
