/* Listing a folder. Offsets belong to one version of it, so a pass keeps that from start to end. */
#include "fs/fuse/filesystem.h"
#include "fs/system/tuning.h"

struct open_folder {
    struct map_entry entry; /* The key is its address. */
    pthread_mutex_t mutex;
    struct tree_listing *listing; /* NULL outside a pass. */
    uint64_t end;                 /* Where the last pass ended, or 0. */
};

void open_folder_free(void *folder)
{
    tree_listing_free(((struct open_folder *)folder)->listing);
    free(folder);
}

static int folder_new(struct filesystem *fs, struct fuse_file_info *info, struct error *err)
{
    AUTO(free) struct open_folder *folder = NULL;
    NEW(folder, 1, err);
    pthread_mutex_init(&folder->mutex, NULL);
    info->fh = folder->entry.key = (uintptr_t)folder;
    LOCK(&fs->mutex);
    TRY(map_add(&fs->open_folders, &folder->entry, err));
    folder = NULL;
    return 0;
}

static struct open_folder *folder_of(struct filesystem *fs, const struct fuse_file_info *info,
                                     bool take)
{
    LOCK(&fs->mutex);
    struct open_folder *folder = map_find(&fs->open_folders, info->fh);
    if (take)
        map_remove(&fs->open_folders, &folder->entry);
    return folder;
}

static void folder_close(struct filesystem *fs, const struct fuse_file_info *info)
{
    open_folder_free(folder_of(fs, info, true));
}

void on_opendir(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
    struct filesystem *fs = filesystem_of(request);
    struct error err;
    if (refuse_own_request(request))
        return;
    info->cache_readdir = info->keep_cache = !tree_is_changing(fs->tree, inode);
    if (folder_new(fs, info, &err) != 0)
        reply_error(request, &err);
    else if (fuse_reply_open(request, info) != 0)
        folder_close(fs, info);
}

void on_releasedir(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
    (void)inode;
    folder_close(filesystem_of(request), info);
    fuse_reply_err(request, 0);
}

struct reply {
    fuse_req_t request;
    bool plus;
    char *data;
    size_t size, room;
};

/* An entry may go without attributes; the kernel then looks it up if someone wants them. One with
 * them counts as a lookup. Returns false if it does not fit. */
static bool add_entry(struct reply *reply, const struct entry *entry, bool may_describe)
{
    struct filesystem *fs = filesystem_of(reply->request);
    struct fuse_entry_param bare = {
        .attr = {.st_ino = entry->inode,
                 .st_mode = tree_is_folder(entry->inode) ? S_IFDIR : S_IFREG}};
    struct fuse_entry_param full = {.entry_timeout = FOREVER};
    struct error ignored;
    char *out = reply->data + reply->size;
    size_t room = reply->room - reply->size;
    bool described = may_describe && entry->next > FIRST_NAMED_OFFSET &&
                     !tree_is_costly(entry->inode) &&
                     describe_entry(fs, entry->inode, &full, &ignored) == 0;
    size_t size = reply->plus
                      ? fuse_add_direntry_plus(reply->request, out, room, entry->name,
                                               described ? &full : &bare, (off_t)entry->next)
                      : fuse_add_direntry(reply->request, out, room, entry->name, &bare.attr,
                                          (off_t)entry->next);
    if (size > room)
        return false;
    if (described)
        tree_hold(fs->tree, entry->inode);
    reply->size += size;
    return true;
}

/* A failure after the first entry waits for the next request, since those entries are held. */
static int fill(struct reply *reply, struct open_folder *folder, fuse_ino_t inode, uint64_t offset,
                struct error *err)
{
    LOCK(&folder->mutex);
    if (!offset)
        tree_listing_free(TAKE(folder->listing));
    else if (!folder->listing && offset == folder->end)
        return 0;
    if (!folder->listing)
        TRY(tree_list(filesystem_of(reply->request)->tree, inode, &folder->listing, err));
    bool may_describe = reply->plus && tree_listing_lasts(folder->listing);
    for (struct entry entry;; offset = entry.next) {
        if (tree_next(folder->listing, offset, &entry, err) != 0)
            return reply->size ? 0 : -1;
        if (!entry.inode)
            break;
        if (!add_entry(reply, &entry, may_describe))
            return 0;
    }
    if (!reply->size) { /* Until then the caller may have taken only some of the last reply. */
        tree_listing_free(TAKE(folder->listing));
        folder->end = offset;
    }
    return 0;
}

static void reply_listing(fuse_req_t request, fuse_ino_t inode, size_t room, off_t offset,
                          const struct fuse_file_info *info, bool plus)
{
    AUTO(free) char *data = allocate_raw(room, 1);
    struct reply reply = {request, plus, data, 0, room};
    struct open_folder *folder = folder_of(filesystem_of(request), info, false);
    struct error err;
    WATCH_CALLER(request);
    if (data ? fill(&reply, folder, inode, (uint64_t)offset, &err) : fail_memory(&err))
        reply_error(request, &err);
    else
        fuse_reply_buf(request, data, reply.size);
}

void on_readdir(fuse_req_t request, fuse_ino_t inode, size_t room, off_t offset,
                struct fuse_file_info *info)
{
    reply_listing(request, inode, room, offset, info, false);
}

void on_readdirplus(fuse_req_t request, fuse_ino_t inode, size_t room, off_t offset,
                    struct fuse_file_info *info)
{
    reply_listing(request, inode, room, offset, info, true);
}
