/* A reply has every byte that was asked for, or is an error: the kernel would fill a short one with
 * zeros, and take it for the end of the file. */
#include <fcntl.h>

#include "codec/source/file.h"
#include "fs/fuse/filesystem.h"

#define PIPE_SIZE MIB
#define SMALLEST_SPLICE (32 * KIB)
#define LONG_READ (16 * MIB)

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

/* Goes through a pipe of our own, as libfuse would pass on a short read of the file. Returns
 * whether it replied; if not, an ordinary read finds out why. */
static bool reply_spliced(struct filesystem *fs, fuse_req_t request, const struct loan *loan)
{
    AUTO(pipe_free) int *ends = take_pipe(fs);
    struct error ignored;
    off_t offset = (off_t)loan->offset;
    for (ssize_t done = 0, moved; done < (ssize_t)loan->size; done += moved)
        if (!ends ||
            (moved = splice(loan->fd, &offset, ends[1], NULL, loan->size - (size_t)done, 0)) <= 0)
            return false;
    if (!ends || source_check(loan->lender, &ignored) != 0)
        return false;

    struct fuse_bufvec data = {
        .count = 1,
        .buf = {{.size = loan->size, .flags = FUSE_BUF_IS_FD | FUSE_BUF_FD_RETRY, .fd = ends[0]}}};
    if (fuse_reply_data(request, &data, 0) == 0 && pthread_setspecific(fs->pipes, ends) == 0)
        ends = NULL;
    return true;
}

static struct region piece_of(const struct filesystem *fs, const struct open_file *file,
                              size_t size, uint64_t offset)
{
    struct region piece = regions_piece(file->content.regions, size, offset);
    if (piece.source == fs->paths.source && file->route.path == PATH_DIRECT)
        piece.source = fs->paths.direct;
    return piece;
}

static int reply_range(struct filesystem *fs, fuse_req_t request, const struct open_file *file,
                       size_t size, uint64_t offset, struct error *err)
{
    AUTO_LOAN struct loan loan = {0};
    struct region piece = piece_of(fs, file, size, offset);
    if (piece.source) {
        TRY(source_lend(piece.source, piece.size, piece.offset, &loan, err));
        if (offset >= LONG_READ)
            file_drop_behind(piece.source, piece.size, piece.offset);
    } else {
        loan = (struct loan){.size = piece.size, .data = piece.data};
    }
    if (loan.size == size && loan.data) {
        fuse_reply_buf(request, (const char *)loan.data, size);
        return 0;
    }
    if (loan.size == size && size >= SMALLEST_SPLICE && reply_spliced(fs, request, &loan))
        return 0;

    AUTO(free) char *copy = NULL;
    NEW_RAW(copy, size, err);
    TRY(piece.source ? source_finish_read(piece.source, &loan, copy, piece.size, piece.offset, err)
                     : region_read(&piece, copy, err));
    for (size_t done = piece.size; done < size; done += piece.size) {
        piece = piece_of(fs, file, size - done, offset + done);
        TRY(region_read(&piece, copy + done, err));
    }
    fuse_reply_buf(request, copy, size);
    return 0;
}

void on_read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
             struct fuse_file_info *info)
{
    struct filesystem *fs = fuse_req_userdata(request);
    struct open_file *file = open_file_hold(fs, info);
    uint64_t end = file->content.regions->source.size;
    struct error err;
    size = min_u64(size, end - min_u64(end, (uint64_t)offset));
    if (!tree_is_changing(fs->tree, inode)) { /* Looking at the counters should not move them. */
        fs->reads++;
        fs->read_bytes += size;
    }
    ATTEND(request);
    if (!size)
        fuse_reply_buf(request, NULL, 0);
    else if (reply_range(fs, request, file, size, (uint64_t)offset, &err) != 0)
        reply_error(request, &err);
    open_file_leave(fs, file);
}
