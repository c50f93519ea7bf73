/* Keeps a local file still while the kernel reads it for others, where we cannot check what is
 * read. Whoever opens it for writing is refused, as if it were a running program. truncate(2) opens
 * nothing and cannot be refused, so it is held back until those reads have been made to fail. */
#pragma once

#include <stdint.h>

#include "codec/base/scope.h"

struct guard;

int guard_new(int file, struct guard **out, struct error *err);
void guard_free(struct guard *guard);
/* The way to the file that the kernel must use for its reads, and nobody else. */
int guard_device(const struct guard *guard);

/* Guards the file for those who use `backing`, which stands for `key` and is borrowed. Fails if
 * someone has it open for writing. The caller then makes sure that it has not changed already. */
int guard_enter(struct guard *guard, uint64_t key, int backing, struct error *err);
/* The guard stays for as long as the backing file is open or mapped anywhere. */
void guard_leave(struct guard *guard, uint64_t key);
