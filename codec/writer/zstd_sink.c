/* Gathers a batch of frames, compresses it on all cores, and writes it in order. */
#include <zstd.h>

#include "codec/base/parallel.h"
#include "codec/source/seek_table.h"
#include "codec/writer/sink.h"

#define FRAME_SIZE MIB
#define BATCH_SIZE (12 * MIB)
#define ENCODER_MEMORY (24 * MIB) /* For all threads; a high level's encoder is large. */

enum { BATCH_FRAMES = 4096, MAX_ENCODERS = BATCH_SIZE / FRAME_SIZE };

struct zstd_sink {
    struct sink sink;
    struct sink *destination;
    int level;
    unsigned threads;
    struct bytes input, output, entries;
    size_t count;
    struct {
        size_t start, stored_start, stored_size;
    } frames[BATCH_FRAMES + 1]; /* The one after the last is the frame being gathered. */
    atomic_size_t next;
    ZSTD_CCtx *encoders[MAX_ENCODERS];
};

static int compress_frames(void *context, size_t thread, struct error *err)
{
    struct zstd_sink *z = context;
    if (!z->encoders[thread] && !(z->encoders[thread] = ZSTD_createCCtx()))
        return fail_memory(err);
    ZSTD_CCtx_setParameter(z->encoders[thread], ZSTD_c_compressionLevel, z->level);
    ZSTD_CCtx_setParameter(z->encoders[thread], ZSTD_c_checksumFlag, 1);
    for (size_t i; (i = z->next++) < z->count;) {
        size_t size = z->frames[i + 1].start - z->frames[i].start;
        size_t result =
            ZSTD_compress2(z->encoders[thread], z->output.data + z->frames[i].stored_start,
                           ZSTD_compressBound(size), z->input.data + z->frames[i].start, size);
        if (ZSTD_isError(result))
            return fail(err, EIO, "cannot compress: %s", ZSTD_getErrorName(result));
        z->frames[i].stored_size = result;
    }
    return 0;
}

static unsigned thread_count(int level)
{
    size_t encoder_size = level < 5 ? 2 * MIB : level < 9 ? 6 * MIB : 12 * MIB;
    return (unsigned)min_u64(processor_count(),
                             min_u64(ENCODER_MEMORY / encoder_size, MAX_ENCODERS));
}

static int write_batch(struct zstd_sink *z, struct error *err)
{
    z->output.size = 0;
    if (!bytes_grow(&z->output, z->frames[z->count].stored_start))
        return fail_memory(err);
    z->next = 0;
    TRY(parallel_for(z->threads, z->threads, compress_frames, z, err));

    size_t size = 0;
    for (size_t i = 0; i < z->count; i++) {
        memmove(z->output.data + size, z->output.data + z->frames[i].stored_start,
                z->frames[i].stored_size);
        size += z->frames[i].stored_size;
        seek_table_add(&z->entries, z->frames[i].stored_size,
                       z->frames[i + 1].start - z->frames[i].start);
    }
    z->count = z->input.size = 0;
    return z->destination->write(z->destination, span_at(z->output.data, size), err);
}

static void end_frame(struct zstd_sink *z)
{
    size_t size = z->input.size - z->frames[z->count].start;
    z->frames[z->count + 1].start = z->input.size;
    z->frames[z->count + 1].stored_start =
        z->frames[z->count].stored_start + ZSTD_compressBound(size);
    z->count++;
}

static int zstd_cut(struct sink *sink, struct error *err)
{
    struct zstd_sink *z = (struct zstd_sink *)sink;
    if (z->input.size > z->frames[z->count].start)
        end_frame(z);
    return z->count == BATCH_FRAMES ||
                   z->input.size + FRAME_SIZE > min_u64(BATCH_SIZE, 4 * FRAME_SIZE * z->threads)
               ? write_batch(z, err)
               : 0;
}

static int zstd_write(struct sink *sink, struct span data, struct error *err)
{
    struct zstd_sink *z = (struct zstd_sink *)sink;
    for (struct cursor in = {data, false}; in.rest.size;) {
        size_t room = z->frames[z->count].start + FRAME_SIZE - z->input.size;
        struct span piece = cursor_take(&in, min_u64(room, in.rest.size));
        bytes_put(&z->input, piece);
        TRY(bytes_check(&z->input, err));
        if (piece.size == room)
            TRY(zstd_cut(sink, err));
    }
    return 0;
}

static int zstd_finish(struct sink *sink, struct error *err)
{
    struct zstd_sink *z = (struct zstd_sink *)sink;
    AUTO_BYTES struct bytes table = {0};
    TRY(zstd_cut(sink, err));
    TRY(write_batch(z, err));
    TRY(bytes_check(&z->entries, err));
    TRY(seek_table_encode(bytes_span(&z->entries), &table, err));
    TRY(z->destination->write(z->destination, bytes_span(&table), err));
    return z->destination->finish(z->destination, err);
}

static void zstd_free(struct sink *sink)
{
    struct zstd_sink *z = (struct zstd_sink *)sink;
    for (size_t i = 0; i < MAX_ENCODERS; i++)
        ZSTD_freeCCtx(z->encoders[i]);
    bytes_free(&z->input);
    bytes_free(&z->output);
    bytes_free(&z->entries);
    free(z);
}

int zstd_sink_new(struct sink *destination, int level, struct sink **out, struct error *err)
{
    struct zstd_sink *z;
    NEW(z, 1, err);
    z->sink = (struct sink){
        .write = zstd_write, .cut = zstd_cut, .finish = zstd_finish, .free = zstd_free};
    z->destination = destination;
    z->level = level;
    z->threads = thread_count(level);
    *out = &z->sink;
    return 0;
}
