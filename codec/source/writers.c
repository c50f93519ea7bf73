#include "codec/source/writers.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <sys/statfs.h>

#include "codec/base/scope.h"

#define BCACHEFS_MAGIC 0xca451a4e
#define ZFS_MAGIC 0x2fc12fc1

bool file_is_local(int fd)
{
    static const unsigned types[] = {
        EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC,
        BCACHEFS_MAGIC,   ZFS_MAGIC,       TMPFS_MAGIC,       SQUASHFS_MAGIC,
    };
    struct statfs filesystem;
    if (fstatfs(fd, &filesystem) != 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if ((unsigned)filesystem.f_type == types[i])
            return true;
    return false;
}

int file_lease(int fd, int type)
{
    /* The kernel's choice, SIGIO, would kill us. It returns to that whenever a lease ends. */
    fcntl(fd, F_SETSIG, SIGURG);
    return fcntl(fd, F_SETLEASE, type);
}

bool file_has_writer(int fd)
{
    if (file_lease(fd, F_RDLCK) != 0)
        return errno == EAGAIN;
    file_lease(fd, F_UNLCK);
    return false;
}
