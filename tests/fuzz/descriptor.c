/* A valid descriptor comes back byte for byte, from its encoder and through its sidecar. */
#include "codec/foreign/sidecar.h"
#include "tests/fuzz/fuzz.h"

static void insist_on_encoding(const struct descriptor *d, struct span wire)
{
    AUTO_BYTES struct bytes again = {0};
    struct error err;
    if (descriptor_encode(d, &again, &err) != 0 || !span_equal(bytes_span(&again), wire))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    __attribute__((cleanup(arena_free))) struct arena arena = {0};
    AUTO(volume_close) struct volume *volume = NULL;
    AUTO(builder_free) struct builder *builder = NULL;
    AUTO(json_decref) json_t *sidecar = NULL;
    AUTO_BYTES struct bytes text = {0};
    struct span wire = span_at(data, size);
    struct descriptor d;
    struct error err;
    if (descriptor_decode(wire, &d, &err) || descriptor_validate(&d, &err))
        return 0;
    insist_on_encoding(&d, wire);

    if (volume_new(&volume, &err) ||
        builder_new(volume, (struct read_rules){.permissive = true}, &builder, &err) ||
        builder_add(builder, &(struct new_item){.descriptor = wire}, &err) ||
        builder_finish(builder, &err))
        abort();
    if (sidecar_write(volume, 0, &text, &err) || json_parse(bytes_span(&text), &sidecar, &err) ||
        sidecar_import(sidecar, &d, &arena, &err))
        abort();
    insist_on_encoding(&d, wire);
    return 0;
}
