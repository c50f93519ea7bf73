#include "fs/mount/session.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <syslog.h>

#include "fs/system/readahead.h"
#include "fs/system/service.h"
#include "fs/system/threads.h"

/* Reads may wait for a server, and a listing must find a thread all the same. */
enum { MAX_THREADS = 1024, IDLE_THREADS = 32 };
enum { HIGH_DESCRIPTOR = 60 };

DEFINE_AUTO(fuse_session_destroy)
DEFINE_AUTO(fuse_session_unmount)
DEFINE_AUTO(fuse_remove_signal_handlers)
DEFINE_AUTO(fuse_loop_cfg_destroy)

static int new_session(struct filesystem *fs, const struct mount_options *options,
                       const char *label, struct fuse_session **out, struct error *err)
{
    AUTO_BYTES struct bytes list = {0};
    bytes_printf(&list, "-oro,nosuid,nodev,default_permissions,subtype=hurray%s%.*s,fsname=",
                 options->access.allow_other ? ",allow_other" : "",
                 SPAN_FORMAT(bytes_span(&options->for_libfuse)));
    for (const char *c = label; *c; c++)
        bytes_printf(&list, "%s%c", *c == ',' || *c == '\\' ? "\\" : "", *c);
    TRY(bytes_check(&list, err));

    struct fuse_args arguments = {2, (char *[]){"mount.hurray", (char *)list.data, NULL}, 0};
    *out = fuse_session_new(&arguments, &filesystem_operations, sizeof filesystem_operations, fs);
    fuse_opt_free_args(&arguments);
    return *out ? 0 : fail(err, EINVAL, "libfuse refuses the options");
}

/* libfuse and fusermount3 explain themselves on standard error, so catch that for our one line. It
 * also keeps the helper that auto_unmount leaves behind from holding the caller's pipe open. */
static int mount_session(struct fuse_session *session, const char *path, struct error *err)
{
    AUTO(close) int messages = memfd_create("messages", MFD_CLOEXEC);
    AUTO(close) int terminal = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    char text[400] = "";
    if (messages < 0 || terminal < 0 || dup2(messages, STDERR_FILENO) < 0)
        return fail_errno(err, "cannot mount");
    int result = fuse_session_mount(session, path);
    dup2(terminal, STDERR_FILENO);
    if (result == 0)
        return 0;
    if (pread(messages, text, sizeof text - 1, 0) <= 0)
        return fail(err, EPERM, "cannot mount on %s; is fuse3 installed?", path);
    return fail(err, EPERM, "cannot mount on %s (in a container that takes CAP_SYS_ADMIN): %.*s",
                path, (int)strcspn(text, "\n"), text);
}

/* The kernel's first request is INIT. Once that is answered, the mount can be tried and tuned. */
static int answer_init(struct fuse_session *session, struct error *err)
{
    struct fuse_buf request = {0};
    int size = fuse_session_receive_buf(session, &request);
    if (size > 0)
        fuse_session_process_buf(session, &request);
    free(request.mem);
    return size > 0 && !fuse_session_exited(session)
               ? 0
               : fail(err, EIO, "the kernel did not start the FUSE session");
}

static int run_loop(struct fuse_session *session, struct fuse_loop_config *config,
                    struct error *err)
{
    fuse_loop_cfg_set_max_threads(config, threads_affordable(MAX_THREADS));
    fuse_loop_cfg_set_idle_threads(config, IDLE_THREADS);
    errno = -fuse_session_loop_mt(session, config); /* Or the number of the signal that ended it. */
    return errno > 0 ? fail_errno(err, "the FUSE session failed") : 0;
}

int session_serve(struct filesystem *fs, const struct mount_options *options,
                  const struct mount_point *point, const char *label, struct daemon *daemon,
                  struct error *err)
{
    AUTO(fuse_loop_cfg_destroy) struct fuse_loop_config *config = fuse_loop_cfg_create();
    AUTO(fuse_session_destroy) struct fuse_session *session = NULL;
    if (!config)
        return fail_memory(err);
    TRY(new_session(fs, options, label, &session, err));
    if (fuse_set_signal_handlers(session) != 0)
        return fail_errno(err, "cannot handle signals");
    AUTO(fuse_remove_signal_handlers) struct fuse_session *handled = session;

    daemon_close_inherited(daemon, point->fd);
    TRY(mount_session(session, point->path, err));
    AUTO(fuse_session_unmount) struct fuse_session *mounted = session;
    /* When we are killed, the helper of auto_unmount wakes as its socket closes, and leaves the
     * mount alone unless it is dead by then. The kernel closes the highest descriptors first. */
    AUTO(close)
    int closed_first = fcntl(fuse_session_fd(session), F_DUPFD_CLOEXEC, HIGH_DESCRIPTOR);
    TRY(passthrough_prepare(&fs->paths.passthrough, session, err));
    TRY(answer_init(session, err));
    TRY(data_paths_confirm(&fs->paths, err));
    fs->paths.readahead = point->fd < 0 ? readahead_set_mount(point->path, fs->paths.readahead)
                                        : min_u64(fs->paths.readahead, DEFAULT_READAHEAD);

    char line[2 * PATH_MAX];
    char printable[sizeof line];
    snprintf(line, sizeof line, "mounted %.2000s on %s, data path %s", label, point->path,
             data_path_name(fs->paths.best));
    text_printable(printable, sizeof printable, span_of(line));
    if (options->verbose)
        service_log(LOG_INFO, "%s", line);
    else
        syslog(LOG_DAEMON | LOG_INFO, "%s", printable);
    AUTO(upkeep_stop) struct filesystem *kept_up = fs;
    TRY(upkeep_start(&fs->upkeep, err));
    service_tune_memory();
    daemon_ready(daemon);
    return run_loop(session, config, err);
}
