#include "fs/fuse/filesystem.h"

#include <signal.h>

#include "codec/base/io.h"

#define CHECK_INTERVAL_MS 50

static int describe(void *context, json_t *status, struct error *err)
{
    struct filesystem *fs = context;
    TRY(data_paths_describe(&fs->paths, status, err));
    TRY(json_put(status, "reads", json_from_u64(fs->reads), err));
    TRY(json_put(status, "read_bytes", json_from_u64(fs->read_bytes), err));
    TRY(json_put(status, "pid", json_integer(getpid()), err));
    return journal_describe(&fs->journal, status, err);
}

int filesystem_new(struct catalog *catalog, struct tree_options options, const char *label,
                   struct filesystem **out, struct error *err)
{
    AUTO(free) struct filesystem *fs = NULL;
    NEW(fs, 1, err);
    fs->catalog = catalog;
    fs->journal.label = label;
    pthread_mutex_init(&fs->journal.mutex, NULL);
    pthread_mutex_init(&fs->mutex, NULL);
    if ((errno = pthread_key_create(&fs->pipes, pipe_free)))
        return fail_errno(err, "pthread_key_create");
    options.status = describe;
    options.context = fs;
    TRY(tree_new(catalog, &options, &fs->tree, err));
    *out = TAKE(fs);
    return 0;
}

void filesystem_free(struct filesystem *fs)
{
    if (!fs)
        return;
    map_free(&fs->open_files, open_file_free);
    data_paths_free(&fs->paths);
    tree_free(fs->tree);
    free(fs);
}

/* The kernel interrupts a request for any signal, but failing a page fault turns a harmless timer
 * into SIGBUS. So give up only for Ctrl-C or a fatal signal, which is pending as SIGKILL. */
static bool caller_is_leaving(pid_t caller)
{
    AUTO_BYTES struct bytes text = {0};
    struct error ignored;
    char path[PATH_MAX];
    if (path_format(path, &ignored, "/proc/%d/status", caller) ||
        read_file(path, MIB, &text, &ignored))
        return true;
    for (struct span lines = bytes_span(&text); lines.size;) {
        struct span line = span_split(&lines, '\n');
        uint64_t pending;
        if ((span_skip(&line, "SigPnd:\t") || span_skip(&line, "ShdPnd:\t")) &&
            parse_number(line, 16, &pending) &&
            pending & (1U << (SIGKILL - 1) | 1U << (SIGINT - 1)))
            return true;
    }
    return false;
}

static bool is_unwanted(void *context)
{
    struct attention *attention = context;
    uint64_t now = clock_ms();
    if (now < attention->checked_at + CHECK_INTERVAL_MS)
        return false;
    struct filesystem *fs = fuse_req_userdata(attention->request);
    if (fuse_session_exited(fs->paths.passthrough.session) ||
        (fuse_req_interrupted(attention->request) && caller_is_leaving(attention->caller)))
        return true;
    attention->checked_at = now;
    return false;
}

void attention_begin(struct attention *attention, fuse_req_t request)
{
    *attention = (struct attention){request, fuse_req_ctx(request)->pid, clock_ms()};
    interrupt_set((struct interrupt){is_unwanted, attention});
}

void attention_end(struct attention *attention)
{
    (void)attention;
    interrupt_set((struct interrupt){0});
}

/* Readers get few codes, each with one meaning. ENOENT in particular would end a listing quietly.
 */
void reply_error(fuse_req_t request, const struct error *err)
{
    struct filesystem *fs = fuse_req_userdata(request);
    bool interrupted = err->code == EINTR && !fuse_session_exited(fs->paths.passthrough.session);
    if (err->code != EINTR)
        journal_add(&fs->journal, err);
    fuse_reply_err(request,
                   interrupted || err->code == ENOMEM || err->code == ESTALE ? err->code : EIO);
}
