#include "fs/mount/point.h"

#include <fcntl.h>
#include <mntent.h>
#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "fs/fuse/upkeep.h"

DEFINE_AUTO(endmntent)

static bool is_our_mount(const char *path)
{
    AUTO(endmntent) FILE *table = setmntent("/proc/self/mounts", "re");
    bool ours = false;
    for (const struct mntent *mount; table && (mount = getmntent(table));)
        if (strcmp(mount->mnt_dir, path) == 0)
            ours = strcmp(mount->mnt_type, "fuse.hurray") == 0;
    return ours;
}

int mount_point_check(const char *given, struct mount_point *out, bool *mounted, struct error *err)
{
    struct span rest = span_of(given);
    struct statfs filesystem;
    struct stat status;
    uint64_t fd;
    *mounted = false;
    out->fd =
        span_skip(&rest, "/dev/fd/") && parse_number(rest, 10, &fd) && fd <= INT_MAX ? (int)fd : -1;
    if (out->fd >= 0) {
        if (fstat(out->fd, &status) != 0 || !S_ISCHR(status.st_mode))
            return fail(err, EBADF, "%s is not an open /dev/fuse", given);
        return path_format(out->path, err, "%s", given);
    }
    /* Not stat(2), which the kernel can answer from its cache after the daemon has died. */
    if (statfs(given, &filesystem) != 0 && errno == ENOTCONN)
        return fail(
            err, ENOTCONN,
            "%s is a stale mount whose daemon has died; clear it with: fusermount3 -uz '%s'", given,
            given);
    if (!realpath(given, out->path) || stat(out->path, &status) != 0)
        return errno == ENOENT
                   ? fail(err, ENOENT,
                          "the mount point %s does not exist; create it with: mkdir -p '%s'", given,
                          given)
                   : fail_errno(err, "the mount point %s", given);
    if (!S_ISDIR(status.st_mode))
        return fail(err, ENOTDIR, "the mount point %s is not a directory (the source comes first)",
                    given);
    *mounted = is_our_mount(out->path);
    return *mounted
               ? fail(err, EBUSY,
                      "%s is busy with another Hurray mount; unmount it with: fusermount3 -u '%s'",
                      given, given)
               : 0;
}

int fuse_device_check(struct error *err)
{
    AUTO(close) int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    if (fd >= 0)
        return 0;
    if (errno == ENOENT || errno == ENODEV)
        return fail(err, ENODEV,
                    "there is no /dev/fuse; run 'modprobe fuse', or start the container with "
                    "--device /dev/fuse");
    return fail_errno(err,
                      "/dev/fuse is closed to this user ('chmod 666 /dev/fuse' as root opens it)");
}

int mount_point_refresh(const struct mount_point *point, struct error *err)
{
    AUTO(close) int root = open(point->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct error outcome;
    if (root < 0 || ioctl(root, REFRESH_IOCTL, &outcome) != 0)
        return errno == ENOTTY
                   ? fail(err, ENOTTY, "%s is only a part of a mount, or one of an earlier release",
                          point->path)
                   : fail_errno(err, "cannot ask the daemon of %s to refresh it", point->path);
    return outcome.code ? fail(err, outcome.code, "the mount stays as it was: %.*s",
                               (int)sizeof outcome.text, outcome.text)
                        : 0;
}

/* Entering one changes to its root, so relative paths start at the same folder there, if it can. */
int mount_namespace_enter(const char *name, struct error *err)
{
    char path[PATH_MAX];
    char folder[PATH_MAX];
    uint64_t process;
    TRY(parse_number(span_of(name), 10, &process) ? path_format(path, err, "/proc/%s/ns/mnt", name)
                                                  : path_format(path, err, "%s", name));
    AUTO(close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool has_folder = getcwd(folder, sizeof folder);
    if (fd < 0 || setns(fd, CLONE_NEWNS) != 0)
        return fail_errno(err, "cannot enter the mount namespace %s", name);
    if (has_folder && chdir(folder) != 0 && errno != ENOENT)
        return fail_errno(err, "cannot change to %s in the mount namespace", folder);
    return access("/proc/self/fd", F_OK) == 0
               ? 0
               : fail(err, ENOENT, "the mount namespace %s has no /proc in which we show", name);
}
