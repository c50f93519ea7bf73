/* Who else can write to an open file. */
#pragma once

#include <stdbool.h>

/* Whether it lies on a filesystem that only this kernel changes, and that is on no other one. */
bool file_is_local(int fd);

/* Takes a lease of fcntl(2) `type`, whose breaking sends no signal that would be noticed. It needs
 * the file's owner, or CAP_LEASE. Returns -1 and sets errno on failure, to EAGAIN if the file is
 * open for writing (F_RDLCK), or open elsewhere at all (F_WRLCK). */
int file_lease(int fd, int type);
/* Whether it is known to be open, or mapped, for writing. Ends any lease that `fd` holds. */
bool file_has_writer(int fd);
