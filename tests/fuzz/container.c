#include "codec/readers/container.h"
#include "tests/fuzz/fuzz.h"

/* Anything else is for the stream's target. Permissive mode gets past a wrong CRC. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span start = span_at(data, size);
    if (span_skip(&start, CONTAINER_MAGIC))
        fuzz_volume(span_at(data, size));
    return 0;
}
