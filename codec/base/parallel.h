/* A loop on several threads. */
#pragma once

#include "codec/base/wait.h"

/* Of those that this process may run on, up to 64. */
unsigned processor_count(void);

/* Runs task(context, 0..count-1) on up to `threads` threads, the caller's among them. Stops at the
 * first failure and reports it. What interrupts the caller interrupts them all. */
int parallel_for(size_t count, unsigned threads,
                 int (*task)(void *context, size_t index, struct error *err), void *context,
                 struct error *err);
