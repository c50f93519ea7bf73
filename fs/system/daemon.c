#include "fs/system/daemon.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "codec/base/io.h"
#include "fs/system/service.h"

enum { EXIT_SYSTEM_ERROR = 2 };

static _Noreturn void wait_for_child(pid_t child, int ready)
{
    char byte;
    int status;
    if (read(ready, &byte, 1) == 1)
        _exit(0);
    _exit(waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status)
                                                                   : EXIT_SYSTEM_ERROR);
}

static int note_inherited(struct daemon *daemon, struct error *err)
{
    AUTO_LISTING struct listing open_now = {0};
    TRY(listing_read("/proc/self/fd", &open_now, err));
    for (size_t i = 0; i < open_now.count; i++) {
        uint64_t fd;
        /* The listing's own descriptor is among them, and closed by now. */
        if (parse_number(span_of(open_now.entries[i]->d_name), 10, &fd) && fd > STDERR_FILENO &&
            fcntl((int)fd, F_GETFD) >= 0)
            LIST_ADD(&daemon->inherited, fd);
    }
    return bytes_check(&daemon->inherited, err);
}

int daemon_fork(struct daemon *daemon, struct error *err)
{
    int ends[2];
    TRY(note_inherited(daemon, err));
    pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (child < 0)
        return fail_errno(err, "cannot start the daemon");
    close(ends[child ? 1 : 0]);
    if (child)
        wait_for_child(child, ends[0]);
    daemon->ready = ends[1];
    prctl(PR_SET_PDEATHSIG, SIGTERM); /* A caller that gives up must not get a mount later. */
    return 0;
}

static void silence(int fd)
{
    AUTO(close) int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null >= 0)
        dup2(null, fd);
}

void daemon_close_inherited(struct daemon *daemon, int kept)
{
    if (kept != STDIN_FILENO)
        silence(STDIN_FILENO); /* Or a producer would not learn that we have stopped reading. */
    if (daemon->ready < 0)
        return;
    LIST_EACH(const uint64_t, fd, &daemon->inherited)
        if ((int)*fd != kept)
            close((int)*fd);
    silence(STDOUT_FILENO);
}

void daemon_ready(struct daemon *daemon)
{
    struct error ignored; /* Neither can be helped, and the mount works all the same. */
    if (chdir("/") != 0)
        error_set_errno(&ignored, "chdir");
    service_notify_ready();
    if (daemon->ready < 0)
        return;
    prctl(PR_SET_PDEATHSIG, 0);
    setsid();
    silence(STDERR_FILENO);
    write_all(daemon->ready, span_of("!"), &ignored);
    close(take_fd(&daemon->ready));
}

/* The pipe stays open: the parent takes its closing for our exit. */
void daemon_free(struct daemon *daemon)
{
    bytes_free(&daemon->inherited);
}
