#include "codec/source/zstd.h"
#include "tests/fuzz/fuzz.h"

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
    if (seekable_source_wrap(&source, &table, &err) != 0)
        abort();
    size_t sample = min_u64(source->size, 64 * KIB);
    if (source_append(source, sample, source->size - sample, &content, &err) == 0)
        fuzz_volume(bytes_span(&content));
    return 0;
}
