/* Going to the background. The daemon starts on the caller's terminal, where it reports its own
 * failures and gets Ctrl-C, and lets the caller return only when it is ready. */
#pragma once

#include "codec/base/bytes.h"

struct daemon {
    int ready; /* The pipe to the waiting parent; -1 in the foreground. */
    struct bytes inherited;
};

#define AUTO_DAEMON __attribute__((cleanup(daemon_free)))

/* Returns in the child only. The parent exits with 0 once the child is ready, or with its status.
 */
int daemon_fork(struct daemon *daemon, struct error *err);
/* Closes what the caller left open, but for `kept` and standard error, so that nobody waits on it.
 * In the foreground that is only standard input. */
void daemon_close_inherited(struct daemon *daemon, int kept);
/* Leaves the working directory and tells systemd. In the background, also leaves the terminal and
 * lets the parent exit. */
void daemon_ready(struct daemon *daemon);
void daemon_free(struct daemon *daemon);
