#include "codec/volume/glob.h"

#include <fnmatch.h>

bool item_is_collection(const struct item *item)
{
    struct descriptor d;
    if (!(item->flags & ITEM_COMPOSITE))
        return false;
    item_decode(item, &d);
    return d.composite.rule == RULE_GROUP;
}

int key_read(const struct volume *volume, uint32_t index, struct bytes *key, struct error *err)
{
    key->size = 0;
    volume_key(volume, index, key);
    bytes_printf(key, "%s", "");
    return bytes_check(key, err);
}

static bool is_match(const char *glob, struct span text)
{
    return span_is(text, glob) ||
           (!memchr(text.data, '\0', text.size) && fnmatch(glob, (const char *)text.data, 0) == 0);
}

bool key_matches(const struct bytes *key, const struct item *item, const char *glob)
{
    struct span name = span_at(key->data + key->size - item->name_size, item->name_size);
    return is_match(glob, bytes_span(key)) || (name.size && is_match(glob, name));
}
