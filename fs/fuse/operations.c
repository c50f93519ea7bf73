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

/* Lookup, getattr and readdirplus all take their attributes from here: if they differed, the kernel
 * would drop the pages under a live mapping. */
static int describe_entry(struct filesystem *fs, uint64_t inode, struct fuse_entry_param *entry,
                          struct error *err)
{
    bool changing = !tree_is_folder(inode) && tree_is_changing(fs->tree, inode);
    entry->ino = inode;
    entry->entry_timeout = FOREVER;
    entry->attr_timeout = changing ? 0 : access_can_change(fs->access) ? ACCESS_SECONDS : FOREVER;
    TRY(tree_stat(fs->tree, inode, &entry->attr, err));
    access_apply(fs->access, volume_behind(fs, inode), &entry->attr);
    return 0;
}

static void on_lookup(fuse_req_t request, fuse_ino_t folder, const char *name)
{
    struct filesystem *fs = filesystem_of(request);
    struct fuse_entry_param entry = {.entry_timeout =
                                         tree_is_changing(fs->tree, folder) ? 0 : FOREVER};
    struct error err;
    uint64_t inode;
    if (refuse_own_request(request))
        return;
    ATTEND(request);
    if (tree_lookup(fs->tree, folder, name, &inode, &err) ||
        (inode && describe_entry(fs, inode, &entry, &err))) {
        reply_error(request, &err);
        return;
    }
    twins_amend_entry(&fs->twins, fuse_req_ctx(request)->pid, &entry);
    fuse_reply_entry(request, &entry);
}

static void on_getattr(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info)
{
    struct fuse_entry_param entry = {0};
    struct error err;
    (void)info;
    if (refuse_own_request(request))
        return;
    ATTEND(request);
    if (describe_entry(filesystem_of(request), inode_of_node(node), &entry, &err) != 0)
        reply_error(request, &err);
    else
        fuse_reply_attr(request, &entry.attr, entry.attr_timeout);
}

static void on_opendir(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
    info->cache_readdir = info->keep_cache = !tree_is_changing(tree_of(request), inode);
    if (!refuse_own_request(request))
        fuse_reply_open(request, info);
}

/* An entry may go without attributes; the kernel then looks it up if someone wants them. */
static size_t add_entry(fuse_req_t request, bool plus, const struct entry *entry, char *out,
                        size_t room)
{
    struct fuse_entry_param bare = {
        .attr = {.st_ino = entry->inode,
                 .st_mode = tree_is_folder(entry->inode) ? S_IFDIR : S_IFREG}};
    struct fuse_entry_param full = {0};
    struct error ignored;
    if (!plus)
        return fuse_add_direntry(request, out, room, entry->name, &bare.attr, (off_t)entry->next);
    bool described = !tree_is_costly(entry->inode) &&
                     describe_entry(filesystem_of(request), entry->inode, &full, &ignored) == 0;
    return fuse_add_direntry_plus(request, out, room, entry->name, described ? &full : &bare,
                                  (off_t)entry->next);
}

static int list_folder(fuse_req_t request, fuse_ino_t folder, size_t room, uint64_t offset,
                       bool plus, struct error *err)
{
    AUTO(free) char *out = NULL;
    size_t used = 0;
    NEW_RAW(out, room, err);
    for (struct entry entry;; offset = entry.next) {
        TRY(tree_next(tree_of(request), folder, offset, &entry, err));
        size_t size = entry.inode ? add_entry(request, plus, &entry, out + used, room - used) : 0;
        if (!size || size > room - used)
            break;
        used += size;
    }
    fuse_reply_buf(request, out, used);
    return 0;
}

static void reply_listing(fuse_req_t request, fuse_ino_t folder, size_t room, off_t offset,
                          bool plus)
{
    struct error err;
    ATTEND(request);
    if (list_folder(request, folder, room, (uint64_t)offset, plus, &err) != 0)
        reply_error(request, &err);
}

static void on_readdir(fuse_req_t request, fuse_ino_t folder, size_t room, off_t offset,
                       struct fuse_file_info *info)
{
    (void)info;
    reply_listing(request, folder, room, offset, false);
}

static void on_readdirplus(fuse_req_t request, fuse_ino_t folder, size_t room, off_t offset,
                           struct fuse_file_info *info)
{
    (void)info;
    reply_listing(request, folder, room, offset, true);
}

static void on_statfs(fuse_req_t request, fuse_ino_t inode)
{
    const struct volume *volume = filesystem_of(request)->volume;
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

const struct fuse_lowlevel_ops filesystem_operations = {
    .init = on_init,
    .lookup = on_lookup,
    .getattr = on_getattr,
    .opendir = on_opendir,
    .readdir = on_readdir,
    .readdirplus = on_readdirplus,
    .statfs = on_statfs,
    .getxattr = on_getxattr,
    .listxattr = on_listxattr,
    .open = on_open,
    .release = on_release,
    .read = on_read,
};
