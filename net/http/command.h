/* Running a credential_process. */
#pragma once

#include "codec/base/bytes.h"

/* Runs a shell command in `folder`, if that is not NULL and still there, and appends at most 64 KiB
 * that it prints to `out`. Fails unless it exits with 0 by `deadline`, a clock_ms() time. */
int command_output(const char *command, const char *folder, uint64_t deadline, struct bytes *out,
                   struct error *err);
