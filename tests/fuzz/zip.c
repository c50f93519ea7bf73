/* A .npz or a checkpoint. Its data may be damaged, and so its files need not be readable. */
#include "codec/readers/open.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct open_options options = {.cache = {fuzz_folder(), .size = 64 * MIB}};
    AUTO_OPENED struct opened file = OPENED_NONE;
    AUTO(volume_close) struct volume *volume = NULL;
    struct error err;
    uint32_t digest;
    if (archive_reader.recognise(span_at(data, size)) &&
        memory_source(span_at(data, size), &file.source, &err) == 0 &&
        volume_read(&file, span_of("a.pt"), &options, &volume, &err) == 0)
        exercise_volume(volume, &digest, &err);
    return 0;
}
