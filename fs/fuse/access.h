/* The owner and mode of the mount's files, which let in nobody whom the source keeps out. With
 * `allow_other`, each volume is open to those who can read all of its origins, as those and the
 * folders on the way to them change. */
#pragma once

#include <sys/stat.h>

#include "codec/volume/volume.h"

#define ACCESS_SECONDS 1 /* How long the kernel may keep a mode that can change. */

struct access_rules {
    bool allow_other;
    uint64_t uid, gid, umask; /* Or NOT_SET. */
};

struct access;

/* Call it before mounting. Without `allow_other`, the mode is that of `source`, unless that is
 * NULL. Borrows the mount point. */
int access_new(const struct access_rules *rules, struct volume *root, const struct stat *source,
               const char *mount_point, struct access **out, struct error *err);
void access_free(struct access *access);
DEFINE_AUTO(access_free)

/* Lets go of the volumes that nobody else has. */
void access_prune(struct access *access);

/* Whether owners and modes follow the origins, so that the kernel must ask for them again. */
bool access_can_change(const struct access *access);
/* Adds the owner and the permissions to the attributes of a file or folder of a volume. One that
 * could not be opened is NULL, and for the daemon's user alone. */
void access_apply(struct access *access, struct volume *volume, struct stat *status);
/* For an opener whom the kernel has let in, perhaps by a mode that no longer holds. */
bool access_admits(struct access *access, struct volume *volume, uid_t uid, gid_t gid);
