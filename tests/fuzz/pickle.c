/* The pickle of a checkpoint that has the storages 0 and 1. */
#include "codec/readers/table.h"
#include "codec/volume/kv.h"
#include "tests/fuzz/fuzz.h"

/* Stored, and without a checksum. Both headers have these fields. */
static void put_sizes(struct bytes *out, struct span name, struct span data)
{
    bytes_fill(out, 0, 14);
    bytes_number(out, data.size, 4);
    bytes_number(out, data.size, 4);
    bytes_number(out, name.size, 4);
}

static void put_member(struct bytes *zip, struct bytes *directory, struct span name,
                       struct span data)
{
    bytes_put(directory, span_at("PK\1\2\0", 6));
    put_sizes(directory, name, data);
    bytes_fill(directory, 0, 10);
    bytes_number(directory, zip->size, 4);
    bytes_put(directory, name);
    bytes_put(zip, span_of("PK\3\4"));
    put_sizes(zip, name, data);
    bytes_put(zip, name);
    bytes_put(zip, data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const uint8_t storage[256] = {1, 2, 3};
    AUTO_BYTES struct bytes zip = {0};
    AUTO_BYTES struct bytes directory = {0};
    AUTO(volume_close) struct volume *volume = NULL;
    struct error err;
    uint32_t digest;
    put_member(&zip, &directory, span_of("a/data.pkl"), span_at(data, size));
    put_member(&zip, &directory, span_of("a/byteorder"), span_of(size % 2 ? "big" : "little"));
    put_member(&zip, &directory, span_of("a/data/0"), span_at(storage, sizeof storage));
    put_member(&zip, &directory, span_of("a/data/1"), span_at(storage, sizeof storage));
    size_t start = zip.size;
    bytes_put(&zip, bytes_span(&directory));
    bytes_put(&zip, span_of("PK\5\6"));
    bytes_fill(&zip, 0, 8);
    bytes_number(&zip, directory.size, 4);
    bytes_number(&zip, start, 4);
    bytes_fill(&zip, 0, 2);
    if (volume_from_memory(bytes_span(&zip), (struct read_rules){0}, &volume, &err) != 0)
        return 0;
    if ((volume->kv.size && kv_validate(volume->kv, &err) != 0) ||
        exercise_volume(volume, &digest, &err) != 0)
        abort();
    return 0;
}
