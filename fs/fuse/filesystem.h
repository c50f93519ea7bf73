/* The state behind the FUSE operations. */
#pragma once

#include "codec/base/pool.h"
#include "fs/fuse/access.h"
#include "fs/fuse/caller.h"
#include "fs/fuse/data_path.h"
#include "fs/fuse/journal.h"
#include "fs/fuse/twins.h"
#include "fs/fuse/upkeep.h"
#include "fs/tree/tree.h"

struct filesystem {
    struct data_paths paths; /* First, for its `passthrough`. */
    struct tree *tree;
    struct access *access;
    struct journal journal;
    struct twins twins;
    struct upkeep upkeep;
    struct pool copies;  /* For replies. */
    pthread_key_t pipes; /* Each thread's, for splicing. */

    pthread_mutex_t mutex;
    struct map open_files; /* By node: an inode, or its twin. */
    struct map open_folders;
    _Atomic uint64_t reads, read_bytes;
};

extern const struct fuse_lowlevel_ops filesystem_operations;

struct filesystem_options {
    enum view view;
    struct path_options paths;
    struct renewal renewal;
    const char *label; /* Names the mount in the log. */
};

/* Shares the volume, borrows the access rules, and probes the data paths. */
int filesystem_new(struct volume *volume, struct access *access,
                   const struct filesystem_options *options, struct filesystem **out,
                   struct error *err);
void filesystem_free(struct filesystem *fs);
DEFINE_AUTO(filesystem_free)
/* Puts what it is told in the log, and among the errors of status.json. */
struct witness filesystem_witness(struct filesystem *fs);

/* The rest is shared by the files of fuse/. */

static inline struct filesystem *filesystem_of(fuse_req_t request)
{
    return fuse_req_userdata(request);
}

static inline struct fuse_session *filesystem_session(const struct filesystem *fs)
{
    return fs->paths.passthrough.session;
}

/* Until the end of the scope; see caller.h. */
#define WATCH_CALLER(request) WATCH_CALLER_IN(filesystem_session(filesystem_of(request)), request)

/* Notes the error in the journal, and answers with EINTR, ENOMEM, ESTALE or EIO. */
void reply_error(fuse_req_t request, const struct error *err);
/* A link or a path may lead into our own mount, where we would wait for ourselves. Replies
 * with an error if the request is the daemon's, and returns whether it did. */
bool refuse_own_request(fuse_req_t request);
/* Shares the volume whose origins decide who may see an inode. Gives NULL if that cannot be opened,
 * or has no say. */
struct volume *volume_behind(struct filesystem *fs, uint64_t inode);
/* Lookup, getattr and readdirplus all take their attributes from here: if they differed, the kernel
 * would drop the pages under a live mapping. */
int describe_entry(struct filesystem *fs, uint64_t inode, struct fuse_entry_param *entry,
                   struct error *err);

void on_opendir(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info);
void on_readdir(fuse_req_t request, fuse_ino_t inode, size_t room, off_t offset,
                struct fuse_file_info *info);
void on_readdirplus(fuse_req_t request, fuse_ino_t inode, size_t room, off_t offset,
                    struct fuse_file_info *info);
void on_releasedir(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info);
void open_folder_free(void *folder);

/* All who have a file open share one of these, since the kernel lets an inode have one backing
 * file, or else none, at a time. A file that changes is the exception: each opener has a snapshot.
 */
struct open_file {
    struct map_entry entry;
    unsigned users;
    uint64_t inode; /* Held. */
    struct content content;
    struct route route;
    struct arrivals *arrivals; /* Or NULL. */
};

/* A read holds its file, since the release can arrive before the reply has returned. */
struct open_file *open_file_hold(struct filesystem *fs, const struct fuse_file_info *info);
void open_file_leave(struct filesystem *fs, struct open_file *file);
void open_file_free(void *file);
void on_open(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info);
void on_release(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info);
void on_read(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset,
             struct fuse_file_info *info);
void on_relay_read(void *context, const struct relay_request *read);
void pipe_free(void *ends);
