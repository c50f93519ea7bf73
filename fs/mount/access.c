#include "fs/mount/access.h"

#include <sys/xattr.h>

/* An access list can shut out some of the group or of the others, which a mode cannot say. */
static bool has_access_list(const char *path)
{
    return getxattr(path, "system.posix_acl_access", NULL, 0) > 0;
}

/* The read bits of those who can get through every folder on the way to the file. */
static mode_t reachable_by(int source, gid_t group)
{
    char path[PATH_MAX] = "";
    mode_t bits = 0444;
    if (readlink(path_of_fd(source).text, path, sizeof path - 1) < 0 ||
        has_access_list(path_of_fd(source).text))
        return 0400;
    for (char *slash; (slash = strrchr(path, '/')) && slash != path;) {
        struct stat folder;
        *slash = '\0';
        if (stat(path, &folder) != 0 || has_access_list(path))
            return 0400;
        bool everyone = (folder.st_mode & 011) == 011;
        if (!everyone)
            bits &= folder.st_gid == group && folder.st_mode & 010 ? 0440 : 0400;
    }
    return bits;
}

void access_decide(const struct mount_options *options, int source, struct tree_options *out)
{
    struct stat status;
    out->uid = geteuid();
    out->gid = getegid();
    /* A server or an unnamed pipe has no mode to go by, so there allow_other is taken at its word.
     */
    out->mode = options->allow_other ? 0444 : 0400;
    if (source >= 0 && fstat(source, &status) == 0 &&
        !(S_ISFIFO(status.st_mode) && strcmp(options->source, "-") == 0)) {
        out->gid = status.st_gid;
        out->mode = 0400 | (status.st_mode &
                            (options->allow_other ? reachable_by(source, status.st_gid) : 0444));
        if (options->allow_other && out->uid == 0)
            out->uid = status.st_uid;
    }
    if (options->uid != NOT_SET)
        out->uid = (uid_t)options->uid;
    if (options->gid != NOT_SET)
        out->gid = (gid_t)options->gid;
    if (options->umask != NOT_SET)
        out->mode &= (mode_t)~options->umask;
}
