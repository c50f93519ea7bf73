/* Keeps local files still while the kernel reads them for others, where we cannot check what is
 * read. Whoever opens one for writing is refused, as if it were a running program. truncate(2)
 * opens nothing and cannot be refused, so it is held back until those reads have been made to fail.
 */
#pragma once

#include <stdint.h>

#include "codec/base/scope.h"

struct guard;
struct guarded_file;

/* Starts a thread. Fails without fanotify's permission events, which need CAP_SYS_ADMIN. */
int guard_new(struct guard **out, struct error *err);
void guard_free(struct guard *guard);

/* Fails if the file cannot be guarded. `file` stays the caller's. */
int guard_add(struct guard *guard, int file, struct guarded_file **out, struct error *err);
/* Nobody may be using it. */
void guard_remove(struct guarded_file *guarded);
/* The way to the file that the kernel must use for its reads, and nobody else. */
int guard_device(const struct guarded_file *guarded);

/* Guards the file for those who use `backing`, which stands for `key` and is borrowed. Fails if
 * someone has it open for writing. The caller then makes sure that it has not changed already. */
int guard_enter(struct guarded_file *guarded, uint64_t key, int backing, struct error *err);
/* The guard stays for as long as the backing file is open or mapped anywhere. */
void guard_leave(struct guarded_file *guarded, uint64_t key);
