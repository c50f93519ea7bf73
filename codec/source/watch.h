/* What inotify tells of local files. A user has few inotify instances, so all files share one. */
#pragma once

#include <stdint.h>

/* How often each thing has happened since the file was first watched. */
struct event_counts {
    uint64_t writes;
    uint64_t attributes; /* Its times, mode, owner, links or name were set. */
    uint64_t writers;    /* One closed it, and had not set its attributes just before. */
    uint64_t gaps;       /* Events were lost. */
};

struct watch;

/* Gives NULL if the file cannot be watched, as when the user's limits are reached. */
struct watch *watch_begin(int fd);
void watch_end(struct watch *watch);
/* Covers every event that the kernel has queued by now. */
struct event_counts watch_read(struct watch *watch);
/* For a process that may not read its files for long: takes in events before the queue fills. */
void watch_catch_up(void);
