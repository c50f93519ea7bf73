/* The owner and mode of the mount's files, which let in nobody whom the source keeps out. With
 * `allow_other` they follow the source, and the folders on the way to it, as those change. */
#pragma once

#include <sys/stat.h>

#include "codec/base/number.h"
#include "codec/base/scope.h"

#define ACCESS_SECONDS 1 /* How long the kernel may keep a mode that can change. */

struct access_rules {
    bool allow_other;
    uint64_t uid, gid, umask; /* Or NOT_SET. */
};

struct access;

/* Call it before mounting. `source` is -1 if it is remote, and `named` unless it is standard input.
 * Borrows the mount point. */
int access_new(const struct access_rules *rules, int source, bool named, const char *mount_point,
               struct access **out, struct error *err);
void access_free(struct access *access);
DEFINE_AUTO(access_free)

bool access_can_change(const struct access *access);
/* Adds the owner and the permissions to the attributes of a file or folder. */
void access_apply(struct access *access, struct stat *status);
/* For an opener whom the kernel has let in, perhaps by a mode that no longer holds. */
bool access_admits(struct access *access, uid_t uid, gid_t gid);
