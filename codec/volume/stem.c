#include "codec/volume/stem.h"

#include <stdio.h>

enum { CUT_STEM_SIZE = 180 };

bool stem_split(struct span file_name, struct span *stem, struct span *extension)
{
    const uint8_t *dot = file_name.size ? memrchr(file_name.data, '.', file_name.size) : NULL;
    if (!dot)
        return false;
    *stem = span_at(file_name.data, (size_t)(dot - file_name.data));
    *extension = span_at(dot + 1, file_name.size - stem->size - 1);
    return span_is(*extension, "json") || span_is(*extension, "npy") || role_exists(*extension);
}

static struct stem escape(struct span name, bool composite, uint32_t position)
{
    struct span before;
    struct span extension;
    struct stem stem;
    size_t clashing_dot = composite && stem_split(name, &before, &extension) ? before.size : 0;
    size_t size = 0;
    size_t cut = 0;
    if (!name.size)
        size = (size_t)snprintf(stem.text, sizeof stem.text, "%06u", position);

    for (size_t at = 0; at < name.size;) {
        uint8_t byte = name.data[at];
        size_t length = utf8_length(span_at(name.data + at, name.size - at));
        bool escaped = !length || byte < 0x20 || byte == 0x7F || byte == '/' || byte == '%' ||
                       (byte == '.' && (at == 0 || at == clashing_dot));
        if (size + (escaped ? 3 : length) > MAX_STEM_SIZE) {
            snprintf(stem.text + cut, sizeof stem.text - cut, "%%~%u", position);
            return stem;
        }
        if (escaped)
            snprintf(stem.text + size, 4, "%%%02X", byte);
        else
            memcpy(stem.text + size, name.data + at, length);
        size += escaped ? 3 : length;
        at += escaped ? 1 : length;
        cut = size <= CUT_STEM_SIZE ? size : cut;
    }
    stem.text[size] = '\0';
    return stem;
}

struct stem stem_of(const struct item *item)
{
    return escape(item_name(item), item->flags & ITEM_COMPOSITE, item->position);
}

struct stem stem_of_name(struct span name)
{
    return escape(name, false, 0);
}

void stem_path(const struct volume *volume, uint32_t index, struct bytes *out)
{
    const struct item *item = volume_item(volume, index);
    if (item->parent != VOLUME_ROOT) {
        stem_path(volume, item->parent, out);
        bytes_printf(out, "%s/",
                     volume_item(volume, item->parent)->flags & ITEM_DAMAGED ? TORN_SUFFIX : "");
    }
    bytes_printf(out, "%s", stem_of(item).text);
}

struct span stem_decode(struct span stem, uint8_t *name)
{
    size_t size = 0;
    for (size_t at = 0; at < stem.size; at++) {
        uint64_t byte = stem.data[at];
        if (byte == '%' && at + 2 < stem.size &&
            parse_number(span_at(stem.data + at + 1, 2), 16, &byte))
            at += 2;
        name[size++] = (uint8_t)byte;
    }
    return span_at(name, size);
}

static bool bears_stem(const struct volume *volume, uint32_t index, uint32_t parent,
                       struct span stem)
{
    const struct item *item = volume_item(volume, index);
    return item->parent == parent && span_is(stem, stem_of(item).text);
}

bool stem_find(struct volume *volume, uint32_t parent, struct span stem, uint32_t *index)
{
    uint8_t name[MAX_STEM_SIZE];
    if (!stem.size || stem.size > MAX_STEM_SIZE)
        return false;
    if (volume_find_name(volume, volume_scope(volume, parent), stem_decode(stem, name), index) &&
        bears_stem(volume, *index, parent, stem))
        return true;

    /* The stem of an unnamed item is its position, and a stem that was cut ends in it. */
    const uint8_t *mark = memrchr(stem.data, '~', stem.size);
    struct span digits =
        mark ? span_at(mark + 1, stem.size - (size_t)(mark + 1 - stem.data)) : stem;
    uint64_t position;
    return parse_number(digits, 10, &position) &&
           volume_find_position(volume, parent, position, index) &&
           bears_stem(volume, *index, parent, stem);
}
