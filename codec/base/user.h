/* What another user of this machine could read, by modes and POSIX access lists. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "codec/base/error.h"

#define UNKNOWN_USER ((uid_t)-1)

enum { MAX_USER_GROUPS = 1024 };

struct user {
    uid_t uid;
    /* Then they get only what any group would, as they may be in one that is shut out. */
    bool has_unknown_groups;
    size_t group_count;
    gid_t groups[MAX_USER_GROUPS];
};

/* Fails with EPERM unless they could open this file or list this folder by its real path. */
int user_check_read(const struct user *user, int fd, struct error *err);
/* The same for going through a folder. */
int user_check_search(const struct user *user, int fd, struct error *err);
