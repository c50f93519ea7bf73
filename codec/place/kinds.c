#include "codec/place/kinds.h"

#include <fnmatch.h>

#include "codec/foreign/gguf.h"
#include "codec/foreign/safetensors.h"

static const struct {
    const char *glob;
    enum weights_kind kind;
} names[] = {
    {"*" SAFETENSORS_SUFFIX, WEIGHTS_SAFETENSORS},
    {"*pytorch_model*.bin", WEIGHTS_BIN},
    {"adapter_model*.bin", WEIGHTS_BIN},
    {"*.pt", WEIGHTS_CHECKPOINT},
    {"*.pth", WEIGHTS_CHECKPOINT},
    {"*.ckpt", WEIGHTS_CHECKPOINT},
    {"*" GGUF_SUFFIX, WEIGHTS_GGUF},
};

enum weights_kind weights_kind_of(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (fnmatch(names[i].glob, path_basename(path), FNM_CASEFOLD) == 0)
            return names[i].kind;
    return WEIGHTS_NONE;
}

enum weights_kind entry_weights_kind(const struct place_entry *entry)
{
    return entry->is_folder ? WEIGHTS_NONE : weights_kind_of(entry->name);
}

enum weights_kind listing_first_kind(const struct place_listing *listing)
{
    enum weights_kind first = WEIGHTS_NONE;
    LIST_EACH(const struct place_entry, entry, &listing->entries) {
        enum weights_kind kind = entry_weights_kind(entry);
        first = kind < first ? kind : first;
    }
    return first;
}

enum weights_kind folder_weights_kind(const struct place_listing *top)
{
    enum weights_kind first = listing_first_kind(top);
    if (first <= WEIGHTS_BIN)
        return first;
    LIST_EACH(const struct place_entry, entry, &top->entries) {
        const struct file_reader *reader = reader_of_name(span_of(entry->name));
        if (reader && !reader->yields)
            return WEIGHTS_NONE;
    }
    return first;
}

/* A checkpoint may also have a name that is too common to count as weights. */
bool reader_is_likely(const struct file_reader *reader, struct span path)
{
    if (reader != &archive_reader || reader_of_name(path) == reader)
        return true;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (names[i].kind == WEIGHTS_CHECKPOINT && span_has_suffix(path, names[i].glob + 1))
            return true;
    return span_has_suffix(path, ".bin") || span_has_suffix(path, ".tar");
}
