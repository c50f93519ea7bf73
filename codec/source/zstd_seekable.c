#include <xxhash.h>
#include <zstd.h>

#include "codec/base/parallel.h"
#include "codec/base/sort.h"
#include "codec/source/file.h"
#include "codec/source/prefetch.h"
#include "codec/source/zstd.h"

#define MAX_FRAME_SIZE (32 * MIB)
#define BUDGET (64 * MIB)

/* What all open files share, since a directory may have thousands. */
static struct block_memory memory = BLOCK_MEMORY(memory, BUDGET, false, 0);
static struct prefetch prefetch = PREFETCH(1, 0);
static ZSTD_DCtx *_Atomic spare[8];

struct seekable {
    struct block_source base;
    struct source *file;
    struct seek_table table;
    _Atomic uint64_t frames_decoded, bytes_decoded;
    atomic_bool lacks_checksum; /* A frame that has been decoded does. */
};

/* Empty frames share their start with the next one, and so are never found. */
static size_t frame_at(const struct seek_table *table, uint64_t offset)
{
    return count_up_to(table->frames, table->count, sizeof *table->frames, offset) - 1;
}

static struct extent locate(struct source *source, uint64_t offset)
{
    const struct seek_table *table = &((struct seekable *)source)->table;
    const struct frame *frame = &table->frames[frame_at(table, offset)];
    return (struct extent){frame->start, frame[1].start - frame->start};
}

static int inflate_frame(struct seekable *seekable, struct span stored, void *out, size_t size,
                         struct error *err)
{
    ZSTD_DCtx *decoder = NULL;
    for (size_t i = 0; !decoder && i < COUNT_OF(spare); i++)
        decoder = atomic_exchange(&spare[i], NULL);
    if (!decoder && !(decoder = ZSTD_createDCtx()))
        return fail_memory(err);
    size_t result = ZSTD_decompressDCtx(decoder, out, size, stored.data, stored.size);
    for (size_t i = 0; decoder && i < COUNT_OF(spare); i++)
        decoder = atomic_exchange(&spare[i], decoder);
    ZSTD_freeDCtx(decoder);

    seekable->frames_decoded++;
    seekable->bytes_decoded += size;
    REQUIRE(!ZSTD_isError(result), err, "%s", ZSTD_getErrorName(result));
    REQUIRE(result == size, err, "it is shorter than the seek table says");
    return 0;
}

/* Where the frames that hold a range lie in the file. */
static struct extent stored_range(const struct seek_table *table, struct extent range)
{
    uint64_t start = table->frames[frame_at(table, range.offset)].stored_start;
    size_t last = frame_at(table, range.offset + range.size - 1);
    return (struct extent){start, table->frames[last + 1].stored_start - start};
}

static int decode(struct seekable *seekable, struct block *block, struct error *err)
{
    size_t number = frame_at(&seekable->table, block->entry.key);
    const struct frame *frame = &seekable->table.frames[number];
    AUTO_BYTES struct bytes stored = {0};
    TRY(source_append(seekable->file, frame[1].stored_start - frame->stored_start,
                      frame->stored_start, &stored, err));
    file_drop_behind(seekable->file, stored.size, frame->stored_start);
    TRY(block_allocate(block, err));
    if (inflate_frame(seekable, bytes_span(&stored), block->data, block->size, err) != 0)
        return fail_within(err, "zstd frame %zu at byte %" PRIu64, number, frame->stored_start);
    REQUIRE(!frame->has_checksum || (uint32_t)XXH64(block->data, block->size, 0) == frame->checksum,
            err, "zstd frame %zu does not match its checksum in the seek table", number);
    if (!frame->has_checksum && !zstd_has_checksum(bytes_span(&stored)))
        seekable->lacks_checksum = true;
    return 0;
}

/* A frame may have been damaged on its way here. */
static int load(struct source *source, struct run *run, struct error *err)
{
    struct seekable *seekable = (struct seekable *)source;
    struct block *block = run_next(run);
    if (decode(seekable, block, err) != 0) {
        struct extent content = {block->entry.key, block->size};
        if (err->code != EBADMSG ||
            !source_forget(seekable->file, stored_range(&seekable->table, content)))
            return -1;
        TRY(decode(seekable, block, err));
    }
    run_advance(run);
    return 0;
}

static bool seekable_forget(struct source *source, struct extent range)
{
    struct seekable *seekable = (struct seekable *)source;
    if (!source_forget(seekable->file, stored_range(&seekable->table, range)))
        return false;
    blocks_forget(&seekable->base.blocks, range);
    return true;
}

static struct extent whole_frames(struct source *source, struct extent range)
{
    uint64_t end = range.offset + range.size;
    struct extent first = locate(source, range.offset);
    struct extent last = locate(source, end - 1);
    return extent_between(first.offset == range.offset ? first.offset : first.offset + first.size,
                          last.offset + last.size == end ? end : last.offset);
}

static int seekable_shun(struct source *source, const struct extent *ranges, size_t count,
                         struct error *err)
{
    struct seekable *seekable = (struct seekable *)source;
    AUTO(free) struct extent *stored = NULL;
    size_t found = 0;
    NEW_RAW(stored, count, err);
    for (size_t i = 0; i < count; i++) {
        struct extent frames = whole_frames(source, ranges[i]);
        if (frames.size)
            stored[found++] = stored_range(&seekable->table, frames);
    }
    TRY(gaps_add(seekable->base.gaps, ranges, count, whole_frames, source, err));
    return source_shun(seekable->file, stored, found, err);
}

static int seekable_audit(struct source *source, struct extent range, bool *covered,
                          struct error *err)
{
    (void)range, (void)err;
    *covered = !((struct seekable *)source)->lacks_checksum;
    return 0;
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
    block_source_stop(&seekable->base);
    blocks_free(&seekable->base.blocks);
    source_close(seekable->file);
    free(seekable->table.frames);
    free(seekable);
}

static const struct block_kind seekable_kind = {
    {.lend = block_source_lend,
     .reclaim = block_source_reclaim,
     .shun = seekable_shun,
     .forget = seekable_forget,
     .audit = seekable_audit,
     .describe = seekable_describe,
     .close = seekable_close},
    {locate, load},
    &memory,
    &prefetch,
};

static void make_room_for(uint64_t frame_size)
{
    LOCK(&prefetch.workers.mutex);
    memory.budget = max_u64(memory.budget, 8 * frame_size);
    prefetch.readers.window = memory.budget / 4;
    prefetch.workers.most = processor_count();
}

bool seekable_suits(const struct seek_table *table)
{
    return table->frames && table->largest_frame <= MAX_FRAME_SIZE;
}

int seekable_source_wrap(struct source **source, const struct seek_table *table, struct error *err)
{
    AUTO(free) struct frame *frames = table->frames;
    struct seekable *seekable;
    NEW(seekable, 1, err);
    block_source_init(&seekable->base, &seekable_kind, frames[table->count].start);
    seekable->base.source.concurrency = (*source)->concurrency;
    seekable->table = *table;
    seekable->table.frames = TAKE(frames);
    seekable->file = *source;
    *source = &seekable->base.source;
    make_room_for(table->largest_frame);
    return 0;
}
