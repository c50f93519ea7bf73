#include <fcntl.h>

#include "fs/fuse/filesystem.h"

void open_file_free(void *file)
{
    content_close(&((struct open_file *)file)->content);
    free(((struct open_file *)file)->arrivals);
    free(file);
}

DEFINE_AUTO(open_file_free)

static struct open_file *file_of(const struct fuse_file_info *info)
{
    return (struct open_file *)(uintptr_t)info->fh; /* NOLINT(performance-no-int-to-ptr) */
}

static void discard(struct filesystem *fs, struct open_file *file)
{
    uint64_t inode = file->inode;
    data_paths_release(&fs->paths, inode, &file->route);
    open_file_free(file);
    tree_release(fs->tree, inode, 1);
}

/* Joins those who have the inode open or, if there are none, offers them `new`, which may be NULL.
 */
static int join(struct filesystem *fs, uint64_t node, struct open_file *new, struct open_file **out,
                struct error *err)
{
    LOCK(&fs->mutex);
    *out = map_find(&fs->open_files, node);
    if (!*out && new) {
        TRY(map_add(&fs->open_files, &new->entry, err));
        *out = new;
    }
    if (*out)
        (*out)->users++;
    return 0;
}

struct open_file *open_file_hold(struct filesystem *fs, const struct fuse_file_info *info)
{
    LOCK(&fs->mutex);
    struct open_file *file = file_of(info);
    file->users++;
    return file;
}

void open_file_leave(struct filesystem *fs, struct open_file *file)
{
    pthread_mutex_lock(&fs->mutex);
    bool last = --file->users == 0;
    if (last)
        map_remove(&fs->open_files, &file->entry);
    pthread_mutex_unlock(&fs->mutex);
    if (last)
        discard(fs, file);
}

static int prepare(struct filesystem *fs, uint64_t node, int flags, struct open_file **out,
                   struct error *err)
{
    AUTO(open_file_free) struct open_file *file = NULL;
    uint64_t inode = inode_of_node(node);
    bool changing = tree_is_changing(fs->tree, inode);
    bool through_us = changing || flags & O_DIRECT || node != inode;
    struct error fallback;
    NEW(file, 1, err);
    /* A snapshot is listed too, to be freed after an unmount, but under a key that no inode has. */
    file->entry.key = changing ? ~(uintptr_t)file : node;
    if (tree_is_arrivals(inode)) {
        NEW(file->arrivals, 1, err);
        pthread_mutex_init(&file->arrivals->mutex, NULL);
    }
    TRY(tree_open(fs->tree, inode, &file->content, err));
    tree_hold(fs->tree, file->inode = inode);
    if (data_paths_choose(&fs->paths, inode, &file->content, through_us, &file->route, &fallback)) {
        error_prefix(&fallback, "a file takes the %s path instead",
                     data_path_name(file->route.path));
        journal_add(&fs->journal, &fallback);
    }
    *out = TAKE(file);
    return 0;
}

static int acquire(struct filesystem *fs, uint64_t node, int flags, struct open_file **out,
                   struct error *err)
{
    struct open_file *new;
    TRY(join(fs, node, NULL, out, err));
    if (*out)
        return 0;
    TRY(prepare(fs, node, flags, &new, err));
    int result = join(fs, new->entry.key, new, out, err);
    if (*out != new)
        discard(fs, new);
    return result;
}

/* Returns whether the opener has got the file. */
static bool reply_open(fuse_req_t request, fuse_ino_t node, struct open_file *file,
                       struct fuse_file_info *info)
{
    struct filesystem *fs = filesystem_of(request);
    pid_t opener = fuse_req_ctx(request)->pid;
    bool second_try = info->flags & O_DIRECT && twins_withdraw(&fs->twins, opener, node);
    struct error err;
    if (info->flags & O_DIRECT && file->route.backing_id) {
        /* overlayfs, which opens with O_NOATIME, would not try again. */
        bool hopeless = second_try || info->flags & O_NOATIME;
        if (!hopeless)
            twins_offer(&fs->twins, opener, node);
        fuse_reply_err(request, hopeless ? EINVAL : ESTALE);
        return false;
    }
    /* This is our only chance to notice a changed source for a file that the kernel serves. */
    if (file->route.backing_id && source_check(&file->content.regions->source, &err) != 0) {
        reply_error(request, &err);
        return false;
    }
    fs->paths.opens[file->route.path]++;
    info->fh = (uintptr_t)file;
    info->keep_cache = !tree_is_changing(fs->tree, file->inode);
    info->direct_io = !info->keep_cache || file->route.uncached;
    info->nonseekable = file->arrivals != NULL;
    info->noflush = 1;
    return (file->route.backing_id ? passthrough_reply_open(request, info, file->route.backing_id)
                                   : fuse_reply_open(request, info)) == 0;
}

void on_open(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info)
{
    struct filesystem *fs = filesystem_of(request);
    const struct fuse_ctx *opener = fuse_req_ctx(request);
    struct open_file *file;
    struct error err;
    if (refuse_own_request(request))
        return;
    WATCH_CALLER(request);
    AUTO(volume_close) struct volume *volume = volume_behind(fs, inode_of_node(node));
    if (!access_admits(fs->access, volume, opener->uid, opener->gid))
        fuse_reply_err(request, EACCES);
    else if (acquire(fs, node, info->flags, &file, &err) != 0)
        reply_error(request, &err);
    else if (!reply_open(request, node, file, info))
        open_file_leave(fs, file);
}

void on_release(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *info)
{
    (void)node;
    open_file_leave(filesystem_of(request), file_of(info));
    fuse_reply_err(request, 0);
}
