/* The operations on names and attributes. None of them waits for tensor data. */
#include "fs/fuse/filesystem.h"
#include "fs/system/tuning.h"

enum { MOST_IN_BACKGROUND = 64 };

static struct tree *tree_of(fuse_req_t request)
{
    return filesystem_of(request)->tree;
}

static void on_init(void *user_data, struct fuse_conn_info *connection)
{
    struct filesystem *fs = user_data;
    tune_connection(connection, MOST_IN_BACKGROUND);
    connection->max_readahead = (unsigned)min_u64(connection->max_readahead, fs->paths.readahead);
    passthrough_negotiate(&fs->paths.passthrough, connection);
}

static void on_lookup(fuse_req_t request, fuse_ino_t folder, const char *name)
{
    struct filesystem *fs = filesystem_of(request);
    struct fuse_entry_param entry = {0};
    struct error err;
    uint64_t inode = 0;
    bool is_given = false;
    if (refuse_own_request(request))
        return;
    WATCH_CALLER(request);
    if (tree_lookup(fs->tree, folder, name, &inode, &err) ||
        (inode && describe_entry(fs, inode, &entry, &err))) {
        reply_error(request, &err);
    } else {
        if (tree_keeps_names(fs->tree, folder) && (inode || !tree_is_changing(fs->tree, folder)))
            entry.entry_timeout = FOREVER;
        twins_amend_entry(&fs->twins, fuse_req_ctx(request)->pid, &entry);
        is_given = fuse_reply_entry(request, &entry) == 0;
    }
    if (inode && !is_given)
        tree_release(fs->tree, inode, 1);
}

/* The kernel holds an inode once for each time that it was given it. */
static void on_forget(fuse_req_t request, fuse_ino_t node, uint64_t count)
{
    if (node != ROOT_INODE)
        tree_release(tree_of(request), inode_of_node(node), count);
    fuse_reply_none(request);
}

static void on_getattr(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info)
{
    struct fuse_entry_param entry = {0};
    struct error err;
    (void)info;
    if (refuse_own_request(request))
        return;
    WATCH_CALLER(request);
    if (describe_entry(filesystem_of(request), inode_of_node(node), &entry, &err) != 0)
        reply_error(request, &err);
    else
        fuse_reply_attr(request, &entry.attr, entry.attr_timeout);
}

static void on_statfs(fuse_req_t request, fuse_ino_t inode)
{
    AUTO(volume_close) struct volume *volume = NULL;
    struct error err;
    if (tree_volume(tree_of(request), ROOT_INODE, &volume, &err) != 0) {
        reply_error(request, &err);
        return;
    }
    uint64_t size =
        volume->source ? volume->source->size : volume_totals(volume, 0, volume->count).data_size;
    (void)inode;
    fuse_reply_statfs(request, &(struct statvfs){
                                   .f_bsize = 4096,
                                   .f_frsize = 4096,
                                   .f_blocks = divide_up(size, 4096),
                                   .f_files = volume->count,
                                   .f_namemax = NAME_MAX,
                               });
}

/* Told that there can be none, `ls -l` stops asking; otherwise it asks three times for each entry.
 */
static bool is_label_or_access_list(const char *name)
{
    struct span rest = span_of(name);
    return span_is(rest, "security.selinux") || span_skip(&rest, "system.");
}

static void on_getxattr(fuse_req_t request, fuse_ino_t node, const char *name, size_t room)
{
    AUTO_BYTES struct bytes value = {0};
    struct error err;
    bool found;
    if (name && is_label_or_access_list(name))
        fuse_reply_err(request, EOPNOTSUPP);
    else if (tree_attribute(tree_of(request), inode_of_node(node), name, &value, &found, &err) != 0)
        reply_error(request, &err);
    else if (name && !found)
        fuse_reply_err(request, ENODATA);
    else if (!room)
        fuse_reply_xattr(request, value.size);
    else if (room < value.size)
        fuse_reply_err(request, ERANGE);
    else
        fuse_reply_buf(request, (const char *)value.data, value.size);
}

static void on_listxattr(fuse_req_t request, fuse_ino_t node, size_t room)
{
    on_getxattr(request, node, NULL, room);
}

/* It may take a server a while, and could be asked without end, so it is not for other users. */
static void on_ioctl(fuse_req_t request, fuse_ino_t inode, unsigned command, void *argument,
                     struct fuse_file_info *info, unsigned flags, const void *in, size_t in_size,
                     size_t out_size)
{
    uid_t caller = fuse_req_ctx(request)->uid;
    struct error outcome = {0};
    (void)argument, (void)info, (void)flags, (void)in, (void)in_size;
    if (command != REFRESH_IOCTL || inode != ROOT_INODE || out_size != sizeof outcome) {
        fuse_reply_err(request, ENOTTY);
        return;
    }
    WATCH_CALLER(request);
    if (caller && caller != geteuid())
        error_set(&outcome, EPERM, "only root and the user who mounted it can refresh it");
    else if (upkeep_refresh(&filesystem_of(request)->upkeep, &outcome) == 0)
        outcome.code = 0;
    fuse_reply_ioctl(request, 0, &outcome, sizeof outcome);
}

const struct fuse_lowlevel_ops filesystem_operations = {
    .init = on_init,
    .lookup = on_lookup,
    .forget = on_forget,
    .getattr = on_getattr,
    .opendir = on_opendir,
    .readdir = on_readdir,
    .readdirplus = on_readdirplus,
    .releasedir = on_releasedir,
    .ioctl = on_ioctl,
    .statfs = on_statfs,
    .getxattr = on_getxattr,
    .listxattr = on_listxattr,
    .open = on_open,
    .release = on_release,
    .read = on_read,
};
