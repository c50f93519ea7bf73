/* A progress bar on standard error, drawn only if that is a terminal. */
#pragma once

#include "codec/base/number.h"

struct progress {
    const char *verb; /* NULL: draw nothing. */
    uint64_t total, done;
    uint64_t started, drawn;
};

#define AUTO_PROGRESS __attribute__((cleanup(progress_end)))

/* Borrows `verb`. `total` and each `size` are bytes. One thread at a time may use the result. */
struct progress progress_begin(const char *verb, uint64_t total);
void progress_add(struct progress *progress, uint64_t size);
/* Wipes the bar. More progress draws it again. */
void progress_end(struct progress *progress);
