#include "fs/fuse/upkeep.h"

#include <linux/fuse.h>
#include <poll.h>

#include "codec/base/io.h"
#include "fs/fuse/filesystem.h"
#include "fs/system/tuning.h"
#include "fs/tree/changes.h"

#define INTERVAL_MS 250
#define WINDOW_INTERVAL_MS 50 /* What a producer writes meanwhile may exceed `keep`. */

static bool expire(void *fs, uint64_t inode)
{
    return fuse_lowlevel_notify_inval_inode(filesystem_session(fs), inode, -1, 0) == 0;
}

static void drop_name(void *context, uint64_t folder, const char *name)
{
    struct upkeep *upkeep = &((struct filesystem *)context)->upkeep;
    upkeep->is_notifying = true;
    if (!upkeep->chore.stopping)
        fuse_lowlevel_notify_inval_entry(filesystem_session(context), folder, name, strlen(name));
    upkeep->is_notifying = false;
}

static bool is_gone(void *tree, uint64_t inode)
{
    return tree_is_gone(tree, inode);
}

static int forget_files(void *context, struct error *err)
{
    struct filesystem *fs = context;
    return data_paths_forget(&fs->paths, (struct key_filter){is_gone, fs->tree}, err);
}

static uint64_t count_asked(struct upkeep *upkeep)
{
    LOCK(&upkeep->mutex);
    return upkeep->asked;
}

static void answer(struct upkeep *upkeep, uint64_t asked, const struct error *outcome)
{
    LOCK(&upkeep->mutex);
    upkeep->done = asked;
    upkeep->outcome = *outcome;
    pthread_cond_broadcast(&upkeep->answered);
}

/* A source that takes long to look at is looked at less often. If it cannot be read, the tree stays
 * as it is. */
static void refresh(struct filesystem *fs, const struct tree_cache *cache, uint64_t asked)
{
    struct upkeep *upkeep = &fs->upkeep;
    struct volume *volume;
    struct error outcome = {0};
    uint64_t start = clock_ms();
    if (upkeep->renewal.look(upkeep->renewal.context, asked == upkeep->done, &volume, &outcome) ==
            0 &&
        tree_replace(fs->tree, volume, cache, &outcome) == 0)
        outcome.code = 0;
    else
        journal_add(&fs->journal, &outcome);
    answer(upkeep, asked, &outcome);
    upkeep->look_at = clock_ms() + min_u64(max_u64(INTERVAL_MS, 2 * (clock_ms() - start)), 1000);
}

static uint64_t keep_up(void *context)
{
    struct filesystem *fs = context;
    struct upkeep *upkeep = &fs->upkeep;
    struct tree_cache cache = {expire, drop_name, forget_files, fs};
    struct error err;
    uint64_t asked = count_asked(upkeep);
    if (asked != upkeep->done || (upkeep->follows && clock_ms() >= upkeep->look_at))
        refresh(fs, &cache, asked);
    if (tree_tidy(fs->tree, &cache, &err) != 0)
        journal_add(&fs->journal, &err);
    access_prune(fs->access);
    data_paths_prune(&fs->paths);
    return upkeep->has_window ? WINDOW_INTERVAL_MS : INTERVAL_MS;
}

void upkeep_init(struct filesystem *fs, struct renewal renewal, const struct volume *root)
{
    struct upkeep *upkeep = &fs->upkeep;
    upkeep->renewal = renewal;
    upkeep->follows = renewal.follow && !root->feed;
    upkeep->has_window = root->feed && root->feed->window;
    pthread_mutex_init(&upkeep->mutex, NULL);
    pthread_cond_init(&upkeep->answered, NULL);
    chore_init(&upkeep->chore, keep_up, fs);
}

int upkeep_start(struct upkeep *upkeep, struct error *err)
{
    return upkeep->follows || upkeep->has_window ? chore_start(&upkeep->chore, err) : 0;
}

int upkeep_refresh(struct upkeep *upkeep, struct error *err)
{
    LOCK(&upkeep->mutex);
    uint64_t own = ++upkeep->asked;
    TRY(chore_start(&upkeep->chore, err));
    chore_wake(&upkeep->chore);
    while (upkeep->done < own)
        TRY(wait_signal(&upkeep->answered, &upkeep->mutex, err));
    *err = upkeep->outcome;
    return err->code ? -1 : 0;
}

/* libfuse answers nothing once its session has ended. */
static void refuse_request(int connection, struct fuse_in_header *request, size_t room)
{
    if (poll(&(struct pollfd){.fd = connection, .events = POLLIN}, 1, 1) <= 0 ||
        read(connection, request, room) < (ssize_t)sizeof *request)
        return;
    struct fuse_out_header reply = {sizeof reply, -ENOTCONN, request->unique};
    write_all(connection, span_at(&reply, sizeof reply), &(struct error){0});
}

/* Dropping a name waits for the lookups in its folder, and nobody else is left to answer those. */
void upkeep_stop(struct filesystem *fs)
{
    AUTO(free) void *buffer = allocate_raw(2, LARGEST_READ);
    fs->upkeep.chore.stopping = true;
    while (buffer && fs->upkeep.is_notifying)
        refuse_request(fuse_session_fd(filesystem_session(fs)), buffer, 2 * LARGEST_READ);
    chore_stop(&fs->upkeep.chore);
}
