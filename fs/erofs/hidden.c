#include "fs/erofs/hidden.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include "codec/base/wait.h"

int hidden_begin(const char *type, int *context, struct error *err)
{
    *context = fsopen(type, FSOPEN_CLOEXEC);
    if (*context >= 0)
        return 0;
    return errno == EPERM ? fail(err, EPERM, "the kernel's data paths need CAP_SYS_ADMIN")
                          : fail_errno(err, "the kernel offers no %s", type);
}

int hidden_set(int context, const char *key, const char *value, struct error *err)
{
    if (fsconfig(context, value ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG, key, value, 0) != 0)
        return fail_errno(err, "the kernel refuses the mount option '%s'", key);
    return 0;
}

struct creation {
    int context, served;
    int code;
};

/* A thread that waits for an answer from its own process cannot be killed, and the wait would never
 * end while the thread kept the connection open. So it has a table of descriptors without that. */
static void *create(void *argument)
{
    struct creation *creation = argument;
    if ((creation->served >= 0 &&
         syscall(SYS_close_range, creation->served, creation->served, CLOSE_RANGE_UNSHARE) != 0) ||
        fsconfig(creation->context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) != 0)
        creation->code = errno;
    return NULL;
}

int hidden_mount(int context, int served, int *root, struct error *err)
{
    struct creation creation = {context, served, 0};
    pthread_t thread;
    TRY(thread_start(&thread, create, &creation, err));
    pthread_join(thread, NULL);
    errno = creation.code;
    *root = errno ? -1 : fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
    return *root < 0 ? fail_errno(err, "the kernel refuses a hidden mount") : 0;
}

int hidden_file(int *fd, struct error *err)
{
    AUTO(close) int context = -1;
    AUTO(close) int root = -1;
    TRY(hidden_begin("ramfs", &context, err));
    TRY(hidden_mount(context, -1, &root, err));
    *fd = openat(root, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    return *fd < 0 ? fail_errno(err, "cannot create a file in ramfs") : 0;
}
