#include "codec/source/growing.h"

#include <sys/stat.h>
#include <xxhash.h>

#include "codec/base/io.h"

#define BLOCK_SIZE (64 * KIB)

struct growing {
    struct source source;
    int fd;
    pthread_mutex_t mutex; /* For the hashes, and for changing the size with them. */
    struct bytes hashes;   /* uint64_t. The last one is of as much as its block has. */
};

struct known_block {
    uint64_t start, size, hash;
};

static struct known_block block_at(struct growing *growing, uint64_t offset)
{
    uint64_t start = offset - offset % BLOCK_SIZE;
    LOCK(&growing->mutex);
    return (struct known_block){start, min_u64(BLOCK_SIZE, growing->source.size - start),
                                LIST_ITEMS(uint64_t, &growing->hashes)[start / BLOCK_SIZE]};
}

static int read_block(const struct growing *growing, struct known_block block, uint8_t *out,
                      struct error *err)
{
    TRY(read_at(growing->fd, out, block.size, block.start, err));
    if (XXH3_64bits(out, block.size) != block.hash)
        return fail(err, ESTALE, "the file was modified while in use, not only appended to");
    return 0;
}

static int growing_read(struct source *source, void *out, size_t size, uint64_t offset,
                        struct error *err)
{
    struct growing *growing = (struct growing *)source;
    uint8_t whole[BLOCK_SIZE];
    for (size_t done = 0, part; done < size; done += part) {
        struct known_block block = block_at(growing, offset + done);
        uint8_t *to = (uint8_t *)out + done;
        size_t skipped = offset + done - block.start;
        part = min_u64(size - done, block.size - skipped);
        TRY(read_block(growing, block, part == block.size ? to : whole, err));
        if (part != block.size)
            memcpy(to, whole + skipped, part);
    }
    return 0;
}

static void growing_close(struct source *source)
{
    bytes_free(&((struct growing *)source)->hashes);
    close(((struct growing *)source)->fd);
    free(source);
}

static struct backing growing_backing(struct source *source)
{
    return (struct backing){BACKING_ORIGINAL, ((struct growing *)source)->fd};
}

static const struct source_ops growing_ops = {
    .read = growing_read,
    .backing = growing_backing,
    .close = growing_close,
};

int growing_source_adopt(int fd, struct source **out, struct error *err)
{
    AUTO(close) int owned = fd;
    struct growing *growing;
    NEW(growing, 1, err);
    source_init(&growing->source, &growing_ops, 0);
    pthread_mutex_init(&growing->mutex, NULL);
    growing->fd = take_fd(&owned);
    growing->source.overread = 2 * KIB;
    *out = &growing->source;
    return 0;
}

/* Grows to the end of the last block, or to `goal` if that comes first. */
static int extend(struct growing *growing, uint64_t goal, struct error *err)
{
    uint8_t data[BLOCK_SIZE];
    uint64_t size = growing->source.size;
    size_t known = size % BLOCK_SIZE;
    size_t more = min_u64(BLOCK_SIZE - known, goal - size);
    TRY(read_at(growing->fd, data + known, more, size, err));
    if (known)
        TRY(read_block(growing, block_at(growing, size - 1), data, err));
    uint64_t hash = XXH3_64bits(data, known + more);

    LOCK(&growing->mutex);
    if (!known && !bytes_grow(&growing->hashes, sizeof hash))
        return fail_memory(err);
    LIST_ITEMS(uint64_t, &growing->hashes)[size / BLOCK_SIZE] = hash;
    growing->source.size += more;
    return 0;
}

int growing_source_catch_up(struct source *source, struct error *err)
{
    struct growing *growing = (struct growing *)source;
    uint64_t before = source->size;
    struct stat status;
    uint8_t sample;
    if (fstat(growing->fd, &status) != 0)
        return fail_errno(err, "cannot examine the source");
    if ((uint64_t)status.st_size < before)
        return fail_truncated(err);
    for (uint64_t goal = min_u64((uint64_t)status.st_size, MAX_SOURCE_SIZE); source->size < goal;) {
        TRY(interrupt_check(err));
        TRY(extend(growing, goal, err));
    }
    /* Only now, so that what a second run wrote is not taken for more of the first. */
    if (before) {
        TRY(growing_read(source, &sample, 1, 0, err));
        TRY(growing_read(source, &sample, 1, before - 1, err));
    }
    return 0;
}
