/* Being a good long-running process: logging, readiness, limits and privileges. */
#pragma once

#include "codec/base/bytes.h"

/* To syslog and to standard error, with control characters escaped. */
PRINTF_LIKE(2) void service_log(int priority, const char *format, ...);
/* Logs what was left out, as the `tell` of a witness. */
void service_log_omission(void *context, const struct error *why);
/* Tells systemd that the service is up, if it asked. */
void service_notify_ready(void);
/* Raises the limit of open files as far as allowed, and returns it. */
uint64_t service_raise_file_limit(void);
/* Keeps freed buffers for the next request, rather than faulting new pages in for each. */
void service_tune_memory(void);

/* Gives up, for good, every capability but CAP_DAC_READ_SEARCH (to open the source again),
 * CAP_LEASE (to tell whether someone is writing to it) and CAP_SYS_ADMIN (to mount, and to give the
 * kernel backing files). Call it before any thread starts. */
int service_drop_privileges(struct error *err);
