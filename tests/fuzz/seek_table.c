#include "codec/source/zstd.h"
#include "tests/fuzz/fuzz.h"

/* Every frame lies in the file, after the one before it, and one with content has bytes. */
static void check_frames(const struct seek_table *table, size_t file_size)
{
    for (const struct frame *frame = table->frames; frame < table->frames + table->count; frame++)
        if (frame[1].start < frame->start || frame[1].stored_start > file_size ||
            frame[1].stored_start < frame->stored_start + (frame[1].start > frame->start))
            abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(source_close) struct source *source = NULL;
    AUTO_BYTES struct bytes content = {0};
    struct seek_table table;
    struct error err;
    if (memory_source(span_at(data, size), &source, &err) != 0)
        abort();
    if (seek_table_read(source, &table, &err) != 0 || !seekable_suits(&table)) {
        free(table.frames);
        return 0;
    }
    check_frames(&table, size);
    if (seekable_source_wrap(&source, &table, &err) != 0)
        abort();
    size_t sample = min_u64(source->size, 64 * KIB);
    if (source_append(source, sample, source->size - sample, &content, &err) == 0)
        fuzz_volume(bytes_span(&content));
    return 0;
}
