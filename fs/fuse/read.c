/* A reply has every byte that was asked for, or is an error: the kernel would fill a short one with
 * zeros, and take it for the end of the file. */
#include <fcntl.h>

#include "codec/source/file.h"
#include "fs/fuse/filesystem.h"

#define PAGE (4 * KIB)
#define PIPE_SIZE MIB
#define SMALLEST_SPLICE (32 * KIB)
#define LONG_READ (16 * MIB)

enum { MOST_LOANS = 4 };

void pipe_free(void *ends)
{
    close(((int *)ends)[0]);
    close(((int *)ends)[1]);
    free(ends);
}

DEFINE_AUTO(pipe_free)

/* Takes this thread's pipe, which is given back only when it is known to be empty. May give NULL.
 */
static int *take_pipe(struct filesystem *fs)
{
    int *ends = pthread_getspecific(fs->pipes);
    pthread_setspecific(fs->pipes, NULL);
    if (ends)
        return ends;
    ends = allocate_raw(2, sizeof *ends);
    if (!ends || pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0) {
        free(ends);
        return NULL;
    }
    fcntl(ends[1], F_SETPIPE_SZ, (int)PIPE_SIZE);
    return ends;
}

/* Goes through a pipe of our own, as libfuse would pass on a short read of the file. A pipe holds
 * pages, not copies, so they must keep still until the reply is made. Returns whether it replied;
 * if not, an ordinary read finds out why. */
static bool reply_spliced(struct filesystem *fs, fuse_req_t request, const struct loan *loan)
{
    AUTO(source_release) struct source *still = source_hold(loan->lender) ? loan->lender : NULL;
    AUTO(pipe_free) int *ends = still ? take_pipe(fs) : NULL;
    struct error ignored;
    off_t offset = (off_t)loan->offset;
    if (!ends)
        return false;
    for (ssize_t done = 0, moved; done < (ssize_t)loan->size; done += moved)
        if ((moved = splice(loan->fd, &offset, ends[1], NULL, loan->size - (size_t)done, 0)) <= 0)
            return false;
    if (source_check(loan->lender, &ignored) != 0)
        return false;

    struct fuse_bufvec data = {
        .count = 1,
        .buf = {{.size = loan->size, .flags = FUSE_BUF_IS_FD | FUSE_BUF_FD_RETRY, .fd = ends[0]}}};
    if (fuse_reply_data(request, &data, 0) == 0 && pthread_setspecific(fs->pipes, ends) == 0)
        ends = NULL;
    return true;
}

struct reading {
    const struct regions *file;
    bool direct;
    uint64_t size, offset;
    size_t padding; /* Zeros to follow, to the end of a page. */
};

static struct region piece_of(const struct filesystem *fs, const struct reading *reading,
                              size_t done)
{
    struct region piece =
        regions_piece(reading->file, reading->size - done, reading->offset + done);
    if (piece.source && reading->direct)
        piece.source = data_paths_bypass(&fs->paths, piece.source);
    return piece;
}

/* What sources lend from memory is sent from where it lies, and the rest from one copy. */
struct reply {
    struct loan loans[MOST_LOANS];
    struct pool *pool;
    uint8_t *copy;
    struct iovec parts[MOST_LOANS + 2];
    int count;
    size_t size;
};

static void reply_free(struct reply *reply)
{
    for (size_t i = 0; i < MOST_LOANS; i++)
        loan_end(&reply->loans[i]);
    if (reply->copy)
        pool_give_back(reply->pool, reply->copy);
}

static void reply_add(struct reply *reply, const void *data, size_t size)
{
    reply->parts[reply->count++] = (struct iovec){(void *)data, size};
    reply->size += size;
}

static int borrow(const struct region *piece, struct loan *loan, struct error *err)
{
    if (piece->source)
        return source_lend(piece->source, piece->size, piece->offset, loan, err);
    *loan = (struct loan){.size = piece->size, .data = piece->data};
    return 0;
}

/* `loan` is what was lent of the first piece. */
static int copy_rest(const struct filesystem *fs, const struct reading *reading, struct loan *loan,
                     struct reply *reply, struct error *err)
{
    size_t size = reading->size - reply->size;
    struct region piece = piece_of(fs, reading, reply->size);
    reply->copy = size <= reply->pool->buffer_size ? pool_take(reply->pool) : NULL;
    if (!reply->copy)
        return fail_memory(err);
    TRY(piece.source
            ? source_finish_read(piece.source, loan, reply->copy, piece.size, piece.offset, err)
            : region_read(&piece, reply->copy, err));
    for (size_t done = piece.size; done < size; done += piece.size) {
        piece = piece_of(fs, reading, reply->size + done);
        TRY(region_read(&piece, reply->copy + done, err));
    }
    reply_add(reply, reply->copy, size);
    return 0;
}

static int reply_range(struct filesystem *fs, fuse_req_t request, const struct reading *reading,
                       struct error *err)
{
    static const uint8_t zeros[PAGE];
    __attribute__((cleanup(reply_free))) struct reply reply = {.pool = &fs->copies};
    for (struct loan *loan = reply.loans; reply.size < reading->size; loan++) {
        struct region piece = piece_of(fs, reading, reply.size);
        TRY(borrow(&piece, loan, err));
        if (piece.source && reading->offset >= LONG_READ)
            file_drop_behind(piece.source, piece.size, piece.offset);
        if (loan->size == reading->size + reading->padding && loan->size >= SMALLEST_SPLICE &&
            !loan->data && reply_spliced(fs, request, loan))
            return 0;
        if (loan->data && loan < &reply.loans[MOST_LOANS - 1])
            reply_add(&reply, loan->data, loan->size);
        else
            TRY(copy_rest(fs, reading, loan, &reply, err));
    }
    reply_add(&reply, zeros, reading->padding);
    fuse_reply_iov(request, reply.parts, reply.count);
    return 0;
}

static struct reading reading_of(const struct regions *file, bool direct, size_t size,
                                 uint64_t offset)
{
    uint64_t end = file->source.size;
    return (struct reading){file, direct, min_u64(size, end - min_u64(end, offset)), offset, 0};
}

static void count_read(struct filesystem *fs, const struct reading *reading)
{
    fs->reads++;
    fs->read_bytes += reading->size;
}

static int reply_arrivals(struct filesystem *fs, fuse_req_t request, struct arrivals *reader,
                          size_t size, struct error *err)
{
    AUTO_BYTES struct bytes lines = {0};
    TRY(wait_lock(&reader->mutex, UINT64_MAX, err));
    int result = tree_read_arrivals(fs->tree, reader, size, &lines, err);
    pthread_mutex_unlock(&reader->mutex);
    TRY(result);
    fuse_reply_buf(request, (const char *)lines.data, lines.size);
    return 0;
}

static int reply_file(struct filesystem *fs, fuse_req_t request, const struct open_file *file,
                      struct extent range, struct error *err)
{
    AUTO_CONTENT struct content latest = {0};
    if (tree_is_growing(fs->tree, file->inode))
        TRY(tree_open(fs->tree, file->inode, &latest, err));
    struct reading reading = reading_of(latest.regions ? latest.regions : file->content.regions,
                                        file->route.path == PATH_DIRECT, range.size, range.offset);
    /* Looking at the counters should not move them. */
    if (!tree_is_changing(fs->tree, file->inode))
        count_read(fs, &reading);
    return reply_range(fs, request, &reading, err);
}

void on_read(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset,
             struct fuse_file_info *info)
{
    struct filesystem *fs = filesystem_of(request);
    struct open_file *file = open_file_hold(fs, info);
    struct error err;
    (void)node;
    WATCH_CALLER(request);
    watch.heeds_any_signal = file->arrivals;
    if (file->arrivals
            ? reply_arrivals(fs, request, file->arrivals, size, &err)
            : reply_file(fs, request, file, (struct extent){(uint64_t)offset, size}, &err))
        reply_error(request, &err);
    open_file_leave(fs, file);
}

/* EROFS has one error for every cause. */
void on_relay_read(void *context, const struct relay_request *read)
{
    struct filesystem *fs = context;
    struct reading reading = reading_of(read->file, read->direct, read->size, read->offset);
    struct error err;
    reading.padding = min_u64(read->size - reading.size, PAGE);
    count_read(fs, &reading);
    WATCH_CALLER_IN(read->session, read->request);
    if (reply_range(fs, read->request, &reading, &err) == 0)
        return;
    journal_add(&fs->journal, &err);
    fuse_reply_err(read->request, EIO);
}
