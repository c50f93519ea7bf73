#include "fs/erofs/device.h"

#include <fcntl.h>
#include <stdio.h>

#include "codec/base/text.h"
#include "codec/base/wait.h"
#include "fs/erofs/hidden.h"
#include "fs/system/threads.h"
#include "fs/system/tuning.h"

/* A thread for each request in flight, so that none waits behind one that waits for a server. */
enum { MAX_WORKERS = 256 };

struct worker {
    struct device *device;
    pthread_t thread;
    struct fuse_buf request;
};

/* libfuse's own loop can only be ended by a signal, or by an unmount that any mapping holds up. */
struct device {
    uint64_t size;
    struct device_reader reader;
    struct fuse_session *session;
    int root;

    pthread_mutex_t mutex;
    struct worker workers[MAX_WORKERS];
    unsigned worker_count, most_workers;
    atomic_size_t idle_count;
    struct error no_worker; /* Nobody is told: with fewer threads, requests queue. */
    bool closing;
};

static void on_init(void *user_data, struct fuse_conn_info *connection)
{
    const struct device *device = user_data;
    tune_connection(connection, device->most_workers);
}

static void on_getattr(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
    const struct device *device = fuse_req_userdata(request);
    struct stat status = {.st_ino = inode,
                          .st_mode = S_IFREG | 0400,
                          .st_nlink = 1,
                          .st_uid = geteuid(),
                          .st_size = (off_t)device->size};
    (void)info;
    fuse_reply_attr(request, &status, FOREVER);
}

static void on_open(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
    (void)inode;
    info->direct_io = info->noflush = 1;
    fuse_reply_open(request, info);
}

static void on_read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
                    struct fuse_file_info *info)
{
    const struct device *device = fuse_req_userdata(request);
    (void)inode;
    (void)info;
    device->reader.read(device->reader.context, device->session, request, size, (uint64_t)offset);
}

static const struct fuse_lowlevel_ops operations = {
    .init = on_init,
    .getattr = on_getattr,
    .open = on_open,
    .read = on_read,
};

static void *work(void *argument);

static int add_worker(struct device *device, struct error *err)
{
    LOCK(&device->mutex);
    if (device->closing || device->worker_count == device->most_workers)
        return 0;
    struct worker *worker = &device->workers[device->worker_count];
    worker->device = device;
    TRY(thread_start(&worker->thread, work, worker, err));
    device->worker_count++;
    return 0;
}

/* It can be cancelled only while it waits for a request. It keeps no object on the stack, since
 * cancellation would leave AddressSanitizer's red zones behind. */
static void *work(void *argument)
{
    struct worker *worker = argument;
    struct device *device = worker->device;
    for (;;) {
        device->idle_count++;
        pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
        int size = fuse_session_receive_buf(device->session, &worker->request);
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
        if (--device->idle_count == 0)
            add_worker(device, &device->no_worker);
        if (size > 0)
            fuse_session_process_buf(device->session, &worker->request);
        else if (fuse_session_exited(device->session))
            return NULL;
    }
}

static int set_number(int context, const char *key, unsigned number, struct error *err)
{
    struct short_text value;
    snprintf(value.text, sizeof value.text, "%u", number);
    return hidden_set(context, key, value.text, err);
}

/* `default_permissions` makes the kernel ask for the size before the file is opened. */
static int mount_device(struct device *device, int connection, struct error *err)
{
    AUTO(close) int context = -1;
    TRY(hidden_begin("fuse", &context, err));
    TRY(hidden_set(context, "ro", NULL, err));
    TRY(hidden_set(context, "default_permissions", NULL, err));
    TRY(hidden_set(context, "rootmode", "100000", err));
    TRY(set_number(context, "fd", (unsigned)connection, err));
    TRY(set_number(context, "user_id", geteuid(), err));
    TRY(set_number(context, "group_id", getegid(), err));
    return hidden_mount(context, -1, &device->root, err);
}

DEFINE_AUTO(device_free)

int device_new(uint64_t size, struct device_reader reader, struct device **out, struct error *err)
{
    AUTO(device_free) struct device *device = NULL;
    AUTO(close) int connection = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    struct short_text name;
    if (connection < 0)
        return fail_errno(err, "/dev/fuse");
    NEW(device, 1, err);
    device->size = size;
    device->reader = reader;
    device->root = -1;
    device->most_workers = threads_affordable(MAX_WORKERS);
    pthread_mutex_init(&device->mutex, NULL);
    TRY(mount_device(device, connection, err));

    struct fuse_args arguments = {1, (char *[]){"mount.hurray", NULL}, 0};
    device->session = fuse_session_new(&arguments, &operations, sizeof operations, device);
    fuse_opt_free_args(&arguments);
    snprintf(name.text, sizeof name.text, "/dev/fd/%d", connection);
    if (!device->session || fuse_session_mount(device->session, name.text) != 0)
        return fail(err, EIO, "libfuse refuses a hidden mount");
    connection = -1;
    TRY(add_worker(device, err));
    *out = TAKE(device);
    return 0;
}

void device_free(struct device *device)
{
    if (!device)
        return;
    pthread_mutex_lock(&device->mutex);
    device->closing = true;
    pthread_mutex_unlock(&device->mutex);
    if (device->session)
        fuse_session_exit(device->session);
    for (struct worker *worker = device->workers; worker < device->workers + device->worker_count;
         worker++) {
        pthread_cancel(worker->thread);
        pthread_join(worker->thread, NULL);
        free(worker->request.mem);
    }
    if (device->session)
        fuse_session_destroy(device->session);
    close_at_exit(&device->root);
    free(device);
}

int device_file(const struct device *device)
{
    return device->root;
}

int device_connection(const struct device *device)
{
    return fuse_session_fd(device->session);
}
