/* Ends the waits of a request whose caller has been killed, or whose daemon is told to stop. */
#pragma once

#include <fuse_lowlevel.h>
#include <stdbool.h>

struct caller_watch {
    struct fuse_session *session;
    fuse_req_t request;
    pid_t caller;
    uint64_t started_at, checked_at;
    bool heeds_any_signal; /* Set it for a wait that may be endless. */
};

/* Declares `watch`, which is this thread's interrupt (see wait.h) until the end of the scope. */
#define WATCH_CALLER_IN(session, request)                                                          \
    __attribute__((cleanup(caller_watch_end))) struct caller_watch watch;                          \
    caller_watch_begin(&watch, session, request)

void caller_watch_begin(struct caller_watch *watch, struct fuse_session *session,
                        fuse_req_t request);
void caller_watch_end(struct caller_watch *watch);
