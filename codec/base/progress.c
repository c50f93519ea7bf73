#include "codec/base/progress.h"

#include <stdio.h>

#include "codec/base/text.h"
#include "codec/base/wait.h"

enum { WIDTH = 24, REDRAW_MS = 100 };

struct progress progress_begin(const char *verb, uint64_t total)
{
    return (struct progress){isatty(STDERR_FILENO) ? verb : NULL, total, 0, clock_ms(), 0};
}

void progress_add(struct progress *progress, uint64_t size)
{
    progress->done += size;
    if (!progress->verb || !progress->done || clock_ms() < progress->drawn + REDRAW_MS)
        return;
    progress->drawn = clock_ms();

    uint64_t total = max_u64(progress->total, progress->done);
    double share = (double)progress->done / (double)total;
    double seconds = (double)(progress->drawn - progress->started + 1) / 1000;
    unsigned left = (unsigned)min_u64((uint64_t)(seconds / share - seconds), 359999);
    fprintf(stderr, "\r%s [%-*.*s] %3.0f%%  %s/s  %u:%02u left\033[K", progress->verb, WIDTH,
            (int)(share * WIDTH), "########################", share * 100,
            format_size((uint64_t)((double)progress->done / seconds)).text, left / 60, left % 60);
}

void progress_end(struct progress *progress)
{
    if (progress->drawn)
        fputs("\r\033[K", stderr);
}
