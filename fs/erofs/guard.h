/* Keeps local files still while the kernel reads them for others, where we cannot check what is
 * read. Whoever opens one for writing is refused, as if it were a running program. truncate(2)
 * opens nothing and cannot be refused, so it is held back until those reads have been made to fail.
 */
#pragma once

#include <stdint.h>

#include "codec/base/scope.h"

struct guard;
struct ward; /* One of its files. */

int guard_new(struct guard **out, struct error *err);
void guard_free(struct guard *guard);

/* Fails if the file cannot be guarded. `file` stays the caller's. */
int guard_add(struct guard *guard, int file, struct ward **out, struct error *err);
/* Nobody may be using it. */
void guard_remove(struct ward *ward);
/* The way to the file that the kernel must use for its reads, and nobody else. */
int ward_device(const struct ward *ward);

/* Guards the file for those who use `backing`, which stands for `key` and is borrowed. Fails if
 * someone has it open for writing. The caller then makes sure that it has not changed already. */
int ward_enter(struct ward *ward, uint64_t key, int backing, struct error *err);
/* The guard stays for as long as the backing file is open or mapped anywhere. */
void ward_leave(struct ward *ward, uint64_t key);
