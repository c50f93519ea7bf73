#include "codec/foreign/sidecar.h"

#include "codec/foreign/kv_json.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    __attribute__((cleanup(arena_free))) struct arena arena = {0};
    AUTO(json_decref) json_t *json = NULL;
    AUTO_BYTES struct bytes stream = {0};
    struct descriptor d;
    struct error err;
    if (json_parse(span_at(data, size), &json, &err) != 0)
        return 0;
    if (json_object_get(json, "shape"))
        kv_import_value(json_object_get(json, "shape"), json_object_get(json, "dtype"), &stream,
                        &err);
    stream.size = 0;
    if (sidecar_import(json, &d, &arena, &err) || descriptor_encode(&d, &stream, &err))
        return 0;
    bytes_fill(&stream, 1, min_u64(descriptor_data_size(&d), 64 * KIB));
    fuzz_volume(bytes_span(&stream));
    return 0;
}
