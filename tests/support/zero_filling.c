/* For LD_PRELOAD: makes this kernel look like one whose EROFS takes a short read of its device for
 * a success, and fills the rest with zeros. */
#include <errno.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved. */
ssize_t pread64(int fd, void *out, size_t size, off64_t offset)
{
    struct statfs filesystem;
    ssize_t got = syscall(SYS_pread64, fd, out, size, offset);
    if (got >= 0 || errno != EIO || fstatfs(fd, &filesystem) != 0 ||
        (unsigned)filesystem.f_type != EROFS_SUPER_MAGIC_V1)
        return got;
    memset(out, 0, size);
    return (ssize_t)size;
}
