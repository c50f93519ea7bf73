#include "net/http/command.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

#include "codec/base/wait.h"

#define LONGEST_OUTPUT (64 * KIB)

/* A group can be ended whole, but only ours may ask for a password at our terminal. */
static short group_flag(void)
{
    AUTO(close) int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return terminal < 0 ? POSIX_SPAWN_SETPGROUP : 0;
}

/* The child gets none of our descriptors but standard error, and none of our ways with signals. */
static int start(const char *command, const char *folder, int output, pid_t *child,
                 struct error *err)
{
    char *arguments[] = {"sh", "-c", (char *)command, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    sigset_t all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(
        &attributes, (short)(POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | group_flag()));
    posix_spawn_file_actions_init(&actions);
    bool prepared =
        !posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO) &&
        !posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0) &&
        !posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1) &&
        (!folder || access(folder, X_OK) != 0 ||
         !posix_spawn_file_actions_addchdir_np(&actions, folder));
    int code = prepared ? posix_spawn(child, "/bin/sh", &actions, &attributes, arguments, environ)
                        : ENOMEM;
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    errno = code;
    return code ? fail_errno(err, "cannot start it") : 0;
}

static int read_output(int fd, uint64_t deadline, struct bytes *out, struct error *err)
{
    for (size_t start = out->size; out->size - start <= LONGEST_OUTPUT;) {
        uint8_t piece[4096];
        TRY(wait_fd(fd, POLLIN, deadline, err));
        ssize_t got = read(fd, piece, sizeof piece);
        if (got <= 0)
            return got ? fail_errno(err, "cannot read its output") : 0;
        bytes_put(out, span_at(piece, (size_t)got));
        TRY(bytes_check(out, err));
    }
    return fail(err, EFBIG, "its output is over the limit of 64 KiB");
}

static int await_exit(pid_t child, uint64_t deadline, int *status, struct error *err)
{
    while (waitpid(child, status, WNOHANG) == 0) {
        if (clock_ms() >= deadline)
            return fail(err, ETIMEDOUT, "it does not end");
        TRY(wait_ms(1, err));
    }
    return 0;
}

int command_output(const char *command, const char *folder, uint64_t deadline, struct bytes *out,
                   struct error *err)
{
    int ends[2];
    int status = 0;
    pid_t child;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(err, "cannot start it");
    AUTO(close) int output = ends[0];
    int result = start(command, folder, ends[1], &child, err);
    close(ends[1]);
    TRY(result);
    if (read_output(output, deadline, out, err) || await_exit(child, deadline, &status, err)) {
        kill(getpgid(child) == child ? -child : child, SIGKILL);
        waitpid(child, NULL, 0);
        return -1;
    }
    if (WIFSIGNALED(status))
        return fail(err, EIO, "it was ended by signal %d", WTERMSIG(status));
    return status ? fail(err, EIO, "it exited with %d", WEXITSTATUS(status)) : 0;
}
