#include "codec/readers/table.h"
#include "codec/writer/group.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(volume_close) struct volume *volume = NULL;
    AUTO(volume_close) struct volume *grouped = NULL;
    struct error err;
    uint32_t digest;
    if (!safetensors_reader.recognise(span_at(data, size)) ||
        volume_from_memory(span_at(data, size), (struct read_rules){0}, &volume, &err) != 0)
        return 0;
    if (volume_group(volume, PORTABLE_DEPTH, &grouped, &err) != 0 ||
        exercise_volume(grouped, &digest, &err) != 0)
        abort();
    return 0;
}
