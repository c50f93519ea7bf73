#include "codec/source/direct.h"

#include <fcntl.h>

#include "codec/base/io.h"
#include "codec/source/file.h"
#include "codec/source/prefetch.h"

#define BLOCK_SIZE HUGE_PAGE

static struct block_memory memory = BLOCK_MEMORY(memory, 64 * MIB, true, BLOCK_SIZE);
static struct prefetch prefetch = PREFETCH(4, 16 * MIB);

struct direct {
    pthread_mutex_t mutex;
    struct map by_source;
};

struct direct_file {
    struct block_source base;
    struct map_entry entry;
    struct source *file;
    struct source *checked; /* This one under the checksums of `file`, if that has any. */
    int fd;
    int refusal; /* An errno value, or 0. */
};

static struct direct_file *file_of_entry(void *entry)
{
    return entry ? (void *)((char *)entry - offsetof(struct direct_file, entry)) : NULL;
}

/* `out` and `offset` are aligned, and `out` has room to the end of the last sector. */
static int read_sectors(struct direct_file *file, uint8_t *out, size_t size, uint64_t offset,
                        struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t got =
            pread(file->fd, out + done, round_up(size - done, SECTOR), (off_t)(offset + done));
        if (got < 0)
            return fail_errno(err, "cannot read at byte %" PRIu64, offset + done);
        done += (size_t)got;
        if (done < size && (got == 0 || done % SECTOR))
            return fail_truncated(err);
    }
    return source_check(file->file, err);
}

static struct extent locate(struct source *source, uint64_t offset)
{
    return gaps_cut(((struct block_source *)source)->gaps,
                    block_of_size(BLOCK_SIZE, source->size, offset), offset);
}

static int load(struct source *source, struct run *run, struct error *err)
{
    struct block *block = run_next(run);
    TRY(block_allocate(block, err));
    TRY(read_sectors((struct direct_file *)source, block->data, block->size, block->entry.key,
                     err));
    run_advance(run);
    return 0;
}

static int direct_read(struct source *source, void *out, size_t size, uint64_t offset,
                       struct error *err)
{
    size_t skipped = offset % SECTOR;
    AUTO(free) uint8_t *sectors = aligned_alloc(SECTOR, round_up(skipped + size, SECTOR));
    if (!sectors)
        return fail_memory(err);
    TRY(read_sectors((struct direct_file *)source, sectors, skipped + size, offset - skipped, err));
    memcpy(out, sectors + skipped, size);
    return 0;
}

static bool direct_forget(struct source *source, struct extent range)
{
    blocks_forget(&((struct direct_file *)source)->base.blocks, range);
    return true;
}

static void direct_close(struct source *source)
{
    struct direct_file *file = (struct direct_file *)source;
    source_close(file->checked);
    block_source_stop(&file->base);
    blocks_free(&file->base.blocks);
    close_at_exit(&file->fd);
    source_unkeep(file->file);
    free(file);
}

static const struct block_kind direct_kind = {
    {.read = direct_read,
     .lend = block_source_lend,
     .reclaim = block_source_reclaim,
     .forget = direct_forget,
     .close = direct_close},
    {locate, load},
    &memory,
    &prefetch,
};

/* A filesystem may take the flag and refuse the read. */
static int try_file(struct direct_file *file)
{
    struct error err;
    uint8_t sample;
    if (source_file(file->file) < 0)
        return EOPNOTSUPP;
    file->fd = open(path_of_fd(source_file(file->file)).text, O_RDONLY | O_DIRECT | O_CLOEXEC);
    if (file->fd < 0)
        return errno;
    return direct_read(&file->base.source, &sample, file->file->size ? 1 : 0, 0, &err) ? err.code
                                                                                       : 0;
}

/* Gives what is known of `source` or, if nothing is and there is `*new`, takes that over. */
static int enter(struct direct *direct, const struct source *source, struct source **new,
                 struct direct_file **out, struct error *err)
{
    LOCK(&direct->mutex);
    *out = file_of_entry(map_find(&direct->by_source, (uintptr_t)source));
    if (*out || !*new)
        return 0;
    *out = (struct direct_file *)*new;
    (*out)->entry.key = (uintptr_t)source;
    TRY(map_add(&direct->by_source, &(*out)->entry, err));
    *new = NULL;
    return 0;
}

int direct_source(struct direct *direct, struct source *file, struct source **out,
                  struct error *err)
{
    AUTO(source_close) struct source *new = NULL;
    struct direct_file *found;
    TRY(enter(direct, file, &new, &found, err));
    if (!found) {
        NEW(found, 1, err);
        *found =
            (struct direct_file){.base.sequential_only = true, .file = source_keep(file), .fd = -1};
        block_source_init(&found->base, &direct_kind, file->size);
        if (file_gaps(file))
            found->base.gaps = file_gaps(file);
        new = &found->base.source;
        found->refusal = try_file(found);
        if (file->ops->check_alike)
            TRY(file->ops->check_alike(file, new, &found->checked, err));
        TRY(enter(direct, file, &new, &found, err));
    }
    if ((errno = found->refusal))
        return fail_errno(err, "cannot read the source with O_DIRECT");
    *out = found->checked ? found->checked : &found->base.source;
    return 0;
}

int direct_new(struct direct **out, struct error *err)
{
    NEW(*out, 1, err);
    pthread_mutex_init(&(*out)->mutex, NULL);
    return 0;
}

static void close_entry(void *entry)
{
    source_close(&file_of_entry(entry)->base.source);
}

static bool close_if_abandoned(void *entry, void *context)
{
    bool abandoned = source_is_abandoned(file_of_entry(entry)->file);
    (void)context;
    if (abandoned)
        close_entry(entry);
    return abandoned;
}

void direct_prune(struct direct *direct)
{
    LOCK(&direct->mutex);
    map_sweep(&direct->by_source, close_if_abandoned, NULL);
}

void direct_free(struct direct *direct)
{
    if (direct)
        map_free(&direct->by_source, close_entry);
    free(direct);
}
