/* The input is the steps of a folded volume's record and, after the first '|', the metadata of its
 * files. Its items are always the same. */
#include "codec/volume/fold.h"

#include "codec/volume/annex.h"
#include "tests/fuzz/fuzz.h"

static int add_items(struct builder *builder, struct error *err)
{
    static const char *const names[] = {"a", "d/g", "d/g.0", "d/e/b", "one", "two"};
    for (uint64_t i = 0; i < COUNT_OF(names); i++) {
        struct descriptor d;
        descriptor_init(&d, DTYPE_UINT8, i == 1 ? LAYOUT_COMPOSITE : LAYOUT_ROW_MAJOR, 1, &i);
        d.composite.rule = RULE_GROUP;
        d.composite.member_count = 1;
        if (i != 1)
            descriptor_add_buffer(&d, i);
        TRY(builder_add_descriptor(builder, &d, (struct new_item){.name = span_of(names[i])}, err));
    }
    return 0;
}

static int make_folded(struct span input, struct volume **out, struct error *err)
{
    AUTO(builder_free) struct builder *builder = NULL;
    AUTO_KV_LIST struct kv_list kv = {0};
    AUTO_BYTES struct bytes record = {0};
    struct span steps = span_split(&input, '|');
    TRY(builder_new_volume((struct read_rules){0}, out, &builder, err));
    TRY(memory_source(span_of("bytes"), &(*out)->source, err));
    TRY(add_items(builder, err));
    bytes_number(&record, FOLD_VERSION, 1);
    bytes_number(&record, steps.size % 2, 1);
    bytes_number(&record, (*out)->count, 4);
    bytes_number(&record, fold_checksum(*out, (*out)->count), 4);
    bytes_put(&record, steps);
    TRY(kv_list_add_content(&kv, span_of(FOLD_KEY), KV_BYTES, bytes_span(&record), err));
    TRY(kv_list_add_content(&kv, span_of(FILE_METADATA_KEY), KV_BYTES, input, err));
    return volume_set_kv(*out, bytes_span(&kv.section), err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(volume_close) struct volume *folded = NULL;
    AUTO(volume_close) struct volume *volume = NULL;
    AUTO(volume_close) struct volume *again = NULL;
    AUTO(builder_free) struct builder *builder = NULL;
    struct error err;
    uint32_t digest;
    if (make_folded(span_at(data, size), &folded, &err) ||
        builder_new_volume((struct read_rules){0}, &volume, &builder, &err))
        abort();
    if (volume_unfold(folded, builder, &err) != 0)
        return 0;
    if (exercise_volume(volume, &digest, &err) != 0)
        abort();
    volume_fold(volume, &again, &err);
    return 0;
}
