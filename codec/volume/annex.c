#include "codec/volume/annex.h"

#include "codec/volume/kept.h"

#define ORIGINAL_PREFIX KV_OWN_PREFIX "quantized_from/"

const struct dtype *item_original(const struct item *item)
{
    return item->original_type ? dtype_by_tag(item->original_type) : NULL;
}

static bool dtype_is_original(const struct dtype *type)
{
    return type && type->mantissa_bits && type->bits >= 8 && type->safetensors &&
           type->tag != DTYPE_FLOAT32 && !tag_is_private(type->tag);
}

void item_set_original(struct item *item, const struct dtype *type)
{
    struct descriptor d;
    item_decode(item, &d);
    if (d.flags & HAS_QUANTIZATION && dtype_is_original(type))
        item->original_type = type->tag;
}

bool volume_has_originals(const struct volume *volume)
{
    for (uint32_t index = 0; index < volume->count; index++)
        if (volume_item(volume, index)->original_type)
            return true;
    return false;
}

/* By name, so that it holds when another program has reordered the tensors. */
static int write_type(const struct volume *folded, const struct dtype *type, struct kv_list *kv,
                      struct error *err)
{
    AUTO_BYTES struct bytes names = {0};
    AUTO_BYTES struct bytes key = {0};
    uint32_t count = 0;
    for (uint32_t index = 0; index < folded->count; index++) {
        const struct item *item = volume_item(folded, index);
        if (item->original_type != type->tag || !item->name_size || !utf8_valid(item_name(item)))
            continue;
        bytes_counted(&names, item_name(item), 4);
        count++;
    }
    bytes_printf(&key, ORIGINAL_PREFIX "%s", type->name);
    TRY(bytes_check(&names, err));
    TRY(bytes_check(&key, err));
    return count
               ? kv_list_add_array(kv, bytes_span(&key), KV_STRING, count, bytes_span(&names), err)
               : 0;
}

int annex_write(const struct volume *folded, const struct volume *unfolded, struct kv_list *kv,
                struct error *err)
{
    AUTO_BYTES struct bytes files = {0};
    for (size_t i = 0; dtype_at(i); i++)
        if (dtype_is_original(dtype_at(i)))
            TRY(write_type(folded, dtype_at(i), kv, err));
    LIST_EACH(const struct kept, file, &unfolded->kept) {
        if (!file->metadata.size)
            continue;
        bytes_number(&files, (uint64_t)(file - LIST_ITEMS(struct kept, &unfolded->kept)), 4);
        bytes_counted(&files, file->metadata, 4);
    }
    TRY(bytes_check(&files, err));
    return files.size ? kv_list_add_content(kv, span_of(FILE_METADATA_KEY), KV_BYTES,
                                            bytes_span(&files), err)
                      : 0;
}

void annex_read_types(struct volume *folded)
{
    struct kv_entry entry;
    for (struct cursor entries = kv_begin(folded->kv); kv_next(&entries, &entry);) {
        struct cursor names = {entry.values, false};
        uint32_t index;
        if (entry.type != KV_STRING || !span_skip(&entry.key, ORIGINAL_PREFIX))
            continue;
        while (names.rest.size)
            if (volume_find_name(folded, VOLUME_ROOT, kv_take_value(&names, KV_STRING), &index))
                item_set_original(volume_item(folded, index), dtype_by_name(entry.key));
    }
}

int annex_read_files(const struct volume *folded, struct volume *unfolded, struct error *err)
{
    struct kv_entry entry;
    if (!kv_find(folded->kv, FILE_METADATA_KEY, &entry) || entry.type != KV_BYTES || entry.is_array)
        return 0;
    for (struct cursor in = {kv_content(&entry), false}; in.rest.size;) {
        uint64_t number = cursor_number(&in, 4);
        struct span section = cursor_counted(&in, 4);
        REQUIRE(!in.overrun && number < LIST_COUNT(struct kept, &unfolded->kept), err,
                "KV entry '" FILE_METADATA_KEY
                "' is cut short, or is about a file that does not exist");
        if (kv_validate(section, err) != 0)
            return fail_within(err, "KV entry '" FILE_METADATA_KEY "'");
        TRY(kept_set_metadata(unfolded, LIST_ITEMS(struct kept, &unfolded->kept) + number, section,
                              err));
    }
    return 0;
}
