/* Decides when a request that is waiting for data is no longer wanted. The kernel's own word is not
 * enough. It says nothing about readahead or O_DIRECT, and it interrupts other requests for any
 * signal, where failing a page fault would turn a harmless timer into SIGBUS. */
#include "fs/fuse/caller.h"

#include <signal.h>

#include "codec/base/io.h"
#include "codec/base/wait.h"

#define CHECK_INTERVAL_MS 100
/* A program that catches Ctrl-C may want to live on, so data that is merely slow is waited for. */
#define CAUGHT_INTERRUPT_MS 2000

/* The signals that are pending for a thread and not blocked. A fatal one shows as SIGKILL. */
static int pending_signals(pid_t thread, uint64_t *pending, struct error *err)
{
    AUTO_BYTES struct bytes text = {0};
    char path[PATH_MAX];
    TRY(path_format(path, err, "/proc/%d/status", thread));
    TRY(read_file(path, MIB, &text, err));
    *pending = 0;
    for (struct span lines = bytes_span(&text); lines.size;) {
        struct span line = span_split(&lines, '\n');
        uint64_t mask;
        if ((span_skip(&line, "SigPnd:\t") || span_skip(&line, "ShdPnd:\t")) &&
            parse_number(line, 16, &mask))
            *pending |= mask;
        if (span_skip(&line, "SigBlk:\t") && parse_number(line, 16, &mask))
            *pending &= ~mask;
    }
    return 0;
}

static uint64_t bit_of(int signal)
{
    return (uint64_t)1 << (signal - 1);
}

/* The caller is 0 if it lives in another PID namespace. A read cannot be restarted after a pause,
 * and few programs expect it to fail for one. */
static bool caller_is_leaving(const struct caller_watch *watch, uint64_t waited)
{
    uint64_t pauses = bit_of(SIGSTOP) | bit_of(SIGTSTP) | bit_of(SIGCONT);
    uint64_t reasons = watch->heeds_any_signal
                           ? ~pauses
                           : bit_of(SIGKILL) | (waited >= CAUGHT_INTERRUPT_MS ? bit_of(SIGINT) : 0);
    if (watch->heeds_any_signal && !fuse_req_interrupted(watch->request))
        return false;
    struct error ignored;
    uint64_t pending;
    if (pending_signals(watch->caller, &pending, &ignored) == 0)
        return pending & reasons;
    return (watch->heeds_any_signal || waited >= CAUGHT_INTERRUPT_MS) &&
           fuse_req_interrupted(watch->request);
}

static bool is_unwanted(void *context)
{
    struct caller_watch *watch = context;
    uint64_t now = clock_ms();
    if (now < watch->checked_at + CHECK_INTERVAL_MS)
        return false;
    if (fuse_session_exited(watch->session) || caller_is_leaving(watch, now - watch->started_at))
        return true;
    watch->checked_at = now;
    return false;
}

void caller_watch_begin(struct caller_watch *watch, struct fuse_session *session,
                        fuse_req_t request)
{
    uint64_t now = clock_ms();
    *watch = (struct caller_watch){session, request, fuse_req_ctx(request)->pid, now, now, false};
    interrupt_set((struct interrupt){is_unwanted, watch});
}

void caller_watch_end(struct caller_watch *watch)
{
    (void)watch;
    interrupt_set((struct interrupt){0});
}
