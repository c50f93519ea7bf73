#include "fs/fuse/passthrough.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

/* From the kernel's include/uapi/linux/fuse.h, of which Debian 12 has too old a copy. */
struct backing_map {
    int32_t fd;
    uint32_t flags;
    uint64_t padding;
};

#define BACKING_OPEN _IOW(229, 1, struct backing_map)
#define BACKING_CLOSE _IOW(229, 2, uint32_t)

enum { STACK_DEPTH = 1 }; /* The kernel allows two levels, and overlayfs needs the other. */

/* libfuse's own call wants a request, and there is none when a mount is probed. */
int passthrough_register(const struct passthrough *passthrough, int fd, int *id, struct error *err)
{
    *id =
        ioctl(fuse_session_fd(passthrough->session), BACKING_OPEN, &(struct backing_map){.fd = fd});
    if (*id > 0)
        return 0;
    *id = 0;
    return fail_errno(err, "no FUSE passthrough (it needs Linux 6.9, CAP_SYS_ADMIN, and backing "
                           "files on an unstacked filesystem)");
}

void passthrough_unregister(const struct passthrough *passthrough, int id)
{
    ioctl(fuse_session_fd(passthrough->session), BACKING_CLOSE, &id);
}

#ifdef FUSE_CAP_PASSTHROUGH

int passthrough_prepare(struct passthrough *passthrough, struct fuse_session *session,
                        struct error *err)
{
    (void)err;
    passthrough->session = session;
    return 0;
}

void passthrough_negotiate(struct passthrough *passthrough, struct fuse_conn_info *connection)
{
    if (passthrough->wanted && connection->capable & FUSE_CAP_PASSTHROUGH) {
        connection->want |= FUSE_CAP_PASSTHROUGH;
        connection->max_backing_stack_depth = STACK_DEPTH - 1;
    }
    passthrough->maps_uncached &= (connection->capable & FUSE_CAP_DIRECT_IO_ALLOW_MMAP) != 0;
    if (passthrough->maps_uncached)
        connection->want |= FUSE_CAP_DIRECT_IO_ALLOW_MMAP;
}

int passthrough_reply_open(fuse_req_t request, struct fuse_file_info *info, int id)
{
    info->backing_id = id;
    info->keep_cache = 0;
    return fuse_reply_open(request, info);
}

#else

enum { PASSTHROUGH_MINOR = 40, OPEN_NOFLUSH = 1 << 5, OPEN_PASSTHROUGH = 1 << 7 };

struct init_reply {
    uint32_t major, minor, max_readahead, flags;
    uint16_t max_background, congestion_threshold;
    uint32_t max_write, time_granularity;
    uint16_t max_pages, map_alignment;
    uint32_t flags2, max_stack_depth, unused[6];
};

_Static_assert(sizeof(struct init_reply) == 64, "this is the kernel's fuse_init_out");

enum { FLAG_HAS_FLAGS2 = 1 << 30, FLAG2_MAP_UNCACHED = 1 << 4, FLAG2_PASSTHROUGH = 1 << 5 };

static ssize_t write_reply(int fd, struct iovec *parts, int count, void *user_data)
{
    struct passthrough *passthrough = user_data;
    if (passthrough->amend_reply) {
        passthrough->amend_reply = false;
        if (count == 2 && parts[1].iov_len == sizeof(struct init_reply)) {
            struct init_reply *reply = parts[1].iov_base;
            reply->minor = PASSTHROUGH_MINOR;
            reply->flags |= FLAG_HAS_FLAGS2;
            reply->flags2 |= (passthrough->wanted ? FLAG2_PASSTHROUGH : 0U) |
                             (passthrough->maps_uncached ? FLAG2_MAP_UNCACHED : 0U);
            reply->max_stack_depth = STACK_DEPTH;
        }
    }
    return writev(fd, parts, count);
}

static ssize_t read_request(int fd, void *buffer, size_t size, void *user_data)
{
    (void)user_data;
    return read(fd, buffer, size);
}

static ssize_t splice_reply(int in, off_t *in_offset, int out, off_t *out_offset, size_t size,
                            unsigned flags, void *user_data)
{
    (void)user_data;
    return splice(in, in_offset, out, out_offset, size, flags);
}

int passthrough_prepare(struct passthrough *passthrough, struct fuse_session *session,
                        struct error *err)
{
    static const struct fuse_custom_io io = {
        .writev = write_reply, .read = read_request, .splice_send = splice_reply};
    passthrough->session = session;
    if ((passthrough->wanted || passthrough->maps_uncached) &&
        (errno = -fuse_session_custom_io(session, &io, fuse_session_fd(session))))
        return fail_errno(err, "cannot set up the FUSE session");
    return 0;
}

void passthrough_negotiate(struct passthrough *passthrough, struct fuse_conn_info *connection)
{
    bool is_recent = connection->proto_minor >= PASSTHROUGH_MINOR;
    passthrough->maps_uncached &= is_recent;
    passthrough->amend_reply = is_recent && (passthrough->wanted || passthrough->maps_uncached);
}

int passthrough_reply_open(fuse_req_t request, struct fuse_file_info *info, int id)
{
    struct {
        uint64_t handle;
        uint32_t flags;
        int32_t backing_id;
    } reply = {info->fh, OPEN_PASSTHROUGH | OPEN_NOFLUSH, id};
    return fuse_reply_buf(request, (const char *)&reply, sizeof reply);
}

#endif
