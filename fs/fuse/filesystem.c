#include "fs/fuse/filesystem.h"

#include <signal.h>

#include "fs/system/tuning.h"

static int describe(void *context, json_t *status, struct error *err)
{
    struct filesystem *fs = context;
    TRY(data_paths_describe(&fs->paths, status, err));
    TRY(json_put(status, "reads", json_from_u64(fs->reads), err));
    TRY(json_put(status, "read_bytes", json_from_u64(fs->read_bytes), err));
    TRY(json_put(status, "pid", json_integer(getpid()), err));
    return journal_describe(&fs->journal, status, err);
}

static void note_omission(void *context, const struct error *why)
{
    journal_add(&((struct filesystem *)context)->journal, why);
}

struct witness filesystem_witness(struct filesystem *fs)
{
    return (struct witness){note_omission, fs};
}

int filesystem_new(struct volume *volume, struct access *access,
                   const struct filesystem_options *options, struct filesystem **out,
                   struct error *err)
{
    AUTO(filesystem_free) struct filesystem *fs = NULL;
    NEW(fs, 1, err);
    upkeep_init(fs, options->renewal, volume);
    fs->access = access;
    fs->journal.label = options->label;
    pthread_mutex_init(&fs->journal.mutex, NULL);
    pthread_mutex_init(&fs->twins.mutex, NULL);
    pthread_mutex_init(&fs->mutex, NULL);
    fs->copies = (struct pool)POOL(LARGEST_READ);
    if ((errno = pthread_key_create(&fs->pipes, pipe_free)))
        return fail_errno(err, "pthread_key_create");
    struct tree_options tree = {options->view, fs->upkeep.follows, describe, fs,
                                filesystem_witness(fs)};
    TRY(tree_new(volume, &tree, &fs->tree, err));
    TRY(data_paths_probe(&fs->paths, volume, &options->paths,
                         (struct relay_reader){on_relay_read, fs}, err));
    fs->reads = fs->read_bytes = 0; /* Those of the probe were nobody's. */
    *out = TAKE(fs);
    return 0;
}

void filesystem_free(struct filesystem *fs)
{
    if (!fs)
        return;
    map_free(&fs->open_files, open_file_free);
    map_free(&fs->open_folders, open_folder_free);
    data_paths_free(&fs->paths);
    tree_free(fs->tree);
    pool_free(&fs->copies);
    free(fs);
}

bool refuse_own_request(fuse_req_t request)
{
    pid_t caller = fuse_req_ctx(request)->pid;
    bool own = caller && tgkill(getpid(), caller, 0) == 0;
    if (own)
        fuse_reply_err(request, ELOOP);
    return own;
}

struct volume *volume_behind(struct filesystem *fs, uint64_t inode)
{
    struct volume *volume = NULL;
    struct error ignored; /* Whoever looks inside will meet it again. */
    if (access_can_change(fs->access))
        tree_volume(fs->tree, inode, &volume, &ignored);
    return volume;
}

int describe_entry(struct filesystem *fs, uint64_t inode, struct fuse_entry_param *entry,
                   struct error *err)
{
    bool changing = !tree_is_folder(inode) && tree_is_changing(fs->tree, inode);
    entry->ino = inode;
    entry->attr_timeout = changing ? 0 : access_can_change(fs->access) ? ACCESS_SECONDS : FOREVER;
    TRY(tree_stat(fs->tree, inode, &entry->attr, err));
    AUTO(volume_close) struct volume *volume = volume_behind(fs, inode);
    access_apply(fs->access, volume, &entry->attr);
    return 0;
}

/* Each code has one meaning for readers. ENOENT in particular would end a listing quietly. */
void reply_error(fuse_req_t request, const struct error *err)
{
    struct filesystem *fs = filesystem_of(request);
    bool interrupted = err->code == EINTR && !fuse_session_exited(filesystem_session(fs));
    journal_add(&fs->journal, err);
    fuse_reply_err(request,
                   interrupted || err->code == ENOMEM || err->code == ESTALE ? err->code : EIO);
}
