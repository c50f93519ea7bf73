#include <sys/queue.h>
#include <xxhash.h>
#include <zstd.h>

#include "codec/base/parallel.h"
#include "codec/base/sort.h"
#include "codec/source/blocks.h"
#include "codec/source/file.h"
#include "codec/source/zstd.h"

#define MAX_FRAME_SIZE (32 * MIB)
#define BUDGET (64 * MIB)

struct seekable {
    struct source source;
    struct source *file;
    struct seek_table table;
    struct blocks *blocks;
    _Atomic uint64_t frames_decoded, bytes_decoded;
    uint64_t budget;
    TAILQ_ENTRY(seekable) link;
    bool linked;
};

/* What all open files share, since a directory may have thousands. */
static struct {
    ZSTD_DCtx *_Atomic spare[8];
    _Atomic uint64_t held;
    pthread_mutex_t mutex;
    TAILQ_HEAD(, seekable) holders; /* The one that decoded a frame last comes last. */
} all = {.mutex = PTHREAD_MUTEX_INITIALIZER, .holders = TAILQ_HEAD_INITIALIZER(all.holders)};

static void unlink_holder(struct seekable *seekable)
{
    if (seekable->linked)
        TAILQ_REMOVE(&all.holders, seekable, link);
    seekable->linked = false;
}

/* Together they hold twice what one may. Those that have been idle longest give way. */
static void make_room(struct seekable *seekable, size_t size)
{
    LOCK(&all.mutex);
    all.held += size;
    unlink_holder(seekable);
    struct seekable *other = TAILQ_FIRST(&all.holders);
    for (struct seekable *next; other && all.held > 2 * seekable->budget; other = next) {
        next = TAILQ_NEXT(other, link);
        if (blocks_shed(other->blocks, size))
            unlink_holder(other);
    }
    TAILQ_INSERT_TAIL(&all.holders, seekable, link);
    seekable->linked = true;
}

/* Empty frames share their start with the next one, and so are never found. */
static void locate(void *owner, uint64_t offset, struct block *block)
{
    const struct seek_table *table = &((struct seekable *)owner)->table;
    block->number = count_up_to(table->frames, table->count, sizeof *table->frames, offset) - 1;
    block->entry.key = table->frames[block->number].start;
    block->size = table->frames[block->number + 1].start - block->entry.key;
}

static int inflate_frame(struct seekable *seekable, struct span stored, void *out, size_t size,
                         struct error *err)
{
    ZSTD_DCtx *decoder = NULL;
    for (size_t i = 0; !decoder && i < COUNT_OF(all.spare); i++)
        decoder = atomic_exchange(&all.spare[i], NULL);
    if (!decoder && !(decoder = ZSTD_createDCtx()))
        return fail_memory(err);
    size_t result = ZSTD_decompressDCtx(decoder, out, size, stored.data, stored.size);
    for (size_t i = 0; decoder && i < COUNT_OF(all.spare); i++)
        decoder = atomic_exchange(&all.spare[i], decoder);
    ZSTD_freeDCtx(decoder);

    seekable->frames_decoded++;
    seekable->bytes_decoded += size;
    REQUIRE(!ZSTD_isError(result), err, "%s", ZSTD_getErrorName(result));
    REQUIRE(result == size, err, "it is shorter than the seek table says");
    return 0;
}

static int decode(struct seekable *seekable, const struct block *block, void *out,
                  struct error *err)
{
    const struct frame *frame = &seekable->table.frames[block->number];
    AUTO_BYTES struct bytes stored = {0};
    TRY(source_append(seekable->file, frame[1].stored_start - frame->stored_start,
                      frame->stored_start, &stored, err));
    file_drop_behind(seekable->file, stored.size, frame->stored_start);
    if (inflate_frame(seekable, bytes_span(&stored), out, block->size, err) != 0)
        return fail_within(err, "zstd frame %zu at byte %" PRIu64, block->number,
                           frame->stored_start);
    REQUIRE(!frame->has_checksum || (uint32_t)XXH64(out, block->size, 0) == frame->checksum, err,
            "zstd frame %zu does not match its checksum in the seek table", block->number);
    return 0;
}

static int load(void *owner, struct block *block, struct error *err)
{
    AUTO(free) uint8_t *data = NULL;
    NEW_RAW(data, block->size, err);
    TRY(decode(owner, block, data, err));
    block->data = TAKE(data);
    make_room(owner, block->size);
    return 0;
}

static void drop(void *owner, struct block *first)
{
    (void)owner;
    for (struct block *block = first; block; block = block->newer) {
        all.held -= block->size;
        free(block->data);
    }
}

static int seekable_lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                         struct error *err)
{
    struct seekable *seekable = (struct seekable *)source;
    struct block *block;
    TRY(blocks_get(seekable->blocks, size, offset, false, &block, err));
    block_lend(block, size, offset, loan);
    return 0;
}

static void seekable_reclaim(struct source *source, struct loan *loan)
{
    blocks_release(((struct seekable *)source)->blocks, loan->token);
}

static int seekable_describe(struct source *source, json_t *status, struct error *err)
{
    struct seekable *seekable = (struct seekable *)source;
    TRY(json_put(status, "zstd",
                 json_pack("{so so so}", "frames", json_from_u64(seekable->table.count),
                           "frames_decoded", json_from_u64(seekable->frames_decoded),
                           "bytes_decoded", json_from_u64(seekable->bytes_decoded)),
                 err));
    return source_describe(seekable->file, status, err);
}

static void seekable_close(struct source *source)
{
    struct seekable *seekable = (struct seekable *)source;
    blocks_stop(seekable->blocks);
    pthread_mutex_lock(&all.mutex);
    unlink_holder(seekable);
    pthread_mutex_unlock(&all.mutex);
    blocks_free(seekable->blocks);
    source_close(seekable->file);
    free(seekable->table.frames);
    free(seekable);
}

static const struct source_ops seekable_ops = {
    .lend = seekable_lend,
    .reclaim = seekable_reclaim,
    .describe = seekable_describe,
    .close = seekable_close,
};

bool seekable_suits(const struct seek_table *table)
{
    return table->frames && table->largest_frame <= MAX_FRAME_SIZE;
}

int seekable_source_wrap(struct source **source, const struct seek_table *table, struct error *err)
{
    AUTO(free) struct frame *frames = table->frames;
    struct seekable *seekable;
    NEW(seekable, 1, err);
    source_init(&seekable->source, &seekable_ops, frames[table->count].start);
    seekable->source.concurrency = (*source)->concurrency;
    seekable->table = *table;
    seekable->table.frames = TAKE(frames);
    seekable->file = *source;
    *source = &seekable->source;

    seekable->budget = max_u64(BUDGET, 8 * table->largest_frame);
    struct block_store store = {
        .owner = seekable,
        .locate = locate,
        .load = load,
        .drop = drop,
        .size = seekable->source.size,
        .budget = seekable->budget,
        .window = seekable->budget,
        .workers = processor_count(),
    };
    return blocks_new(&store, &seekable->blocks, err);
}
