#pragma once

#include "codec/base/wait.h"

unsigned processor_count(void);

/* Runs task(context, 0..count-1) on up to `threads` threads, the caller's among them. Stops at the
 * first failure and reports it. */
int parallel_for(size_t count, unsigned threads,
                 int (*task)(void *context, size_t index, struct error *err), void *context,
                 struct error *err);
