#include "codec/readers/container.h"
#include "codec/integrity/record.h"
#include "tests/fuzz/fuzz.h"

enum { SEAL_SIZE = 8, TRAILER_AT = 2 };

/* Makes a record of checksums hold for its file, whatever has become of the two. */
static bool reseal(struct bytes *file)
{
    uint8_t *key = memmem(file->data, file->size, SUMS_KEY, strlen(SUMS_KEY));
    if (!key || file->size < CONTAINER_TRAILER_SIZE)
        return false;
    struct cursor in = {span_at(key, file->size - (size_t)(key - file->data)), false};
    cursor_take(&in, strlen(SUMS_KEY) + 1);
    struct span record = cursor_counted(&in, 4);
    if (in.overrun || record.size < TRAILER_AT + SUMS_TRAILER_SIZE + SEAL_SIZE)
        return false;
    uint8_t *start = file->data + (record.data - file->data);
    memmove(start + TRAILER_AT, file->data + file->size - CONTAINER_TRAILER_SIZE,
            SUMS_TRAILER_SIZE);
    record.size -= SEAL_SIZE;
    store_le(start + record.size, sum_of(0, record), SEAL_SIZE);
    return true;
}

/* Anything else is for the stream's target. Permissive mode gets past a wrong CRC. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BYTES struct bytes copy = {0};
    struct span start = span_at(data, size);
    if (!span_skip(&start, CONTAINER_MAGIC))
        return 0;
    fuzz_volume(span_at(data, size));
    bytes_put(&copy, span_at(data, size));
    if (!copy.failed && reseal(&copy))
        fuzz_volume(bytes_span(&copy));
    return 0;
}
