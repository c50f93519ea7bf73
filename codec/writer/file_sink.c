#include <fcntl.h>

#include "codec/base/io.h"
#include "codec/writer/sink.h"

#define BUFFER_SIZE (256 * KIB)
#define SMALLEST_COPY (64 * KIB) /* Less is cheaper to gather than to copy in the kernel. */
#define WRITEBACK_STEP (8 * MIB)

struct file_sink {
    struct sink sink;
    int fd;
    const char *name;
    bool cannot_copy;
    struct bytes pending;
    uint64_t dirty; /* Bytes that the disk has not been given yet. */
};

/* The file is synced at its end, so the disk may as well work meanwhile. A pipe refuses this. */
static void start_writeback(struct file_sink *file, uint64_t written)
{
    file->dirty += written;
    if (file->dirty < WRITEBACK_STEP)
        return;
    file->dirty = 0;
    sync_file_range(file->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
}

static int write_out(const struct file_sink *file, struct span data, struct error *err)
{
    if (write_all(file->fd, data, err) == 0)
        return 0;
    return file->name ? fail_within(err, "%s", file->name) : -1;
}

static int file_flush(struct sink *sink, struct error *err)
{
    struct file_sink *file = (struct file_sink *)sink;
    TRY(bytes_check(&file->pending, err));
    TRY(write_out(file, bytes_span(&file->pending), err));
    file->pending.size = 0;
    return 0;
}

static int file_write(struct sink *sink, struct span data, struct error *err)
{
    struct file_sink *file = (struct file_sink *)sink;
    start_writeback(file, data.size);
    if (file->pending.size + data.size > BUFFER_SIZE)
        TRY(file_flush(sink, err));
    if (data.size >= BUFFER_SIZE)
        return write_out(file, data, err);
    bytes_put(&file->pending, data);
    return 0;
}

/* Declines while bytes are pending: the piece then comes through `write`, which sends both. */
static ssize_t file_copy(struct sink *sink, int fd, uint64_t offset, size_t size)
{
    struct file_sink *file = (struct file_sink *)sink;
    off_t from = (off_t)offset;
    if (file->cannot_copy || file->pending.size || size < SMALLEST_COPY)
        return 0;
    ssize_t copied = copy_file_range(fd, &from, file->fd, NULL, size, 0);
    file->cannot_copy = copied < 0;
    start_writeback(file, copied > 0 ? (uint64_t)copied : 0);
    return copied;
}

static void file_free(struct sink *sink)
{
    bytes_free(&((struct file_sink *)sink)->pending);
    free(sink);
}

int file_sink_new(int fd, const char *name, struct sink **out, struct error *err)
{
    struct file_sink *file;
    NEW(file, 1, err);
    file->sink = (struct sink){
        .write = file_write, .copy_file = file_copy, .finish = file_flush, .free = file_free};
    file->fd = fd;
    file->name = name;
    *out = &file->sink;
    return 0;
}
