#include "codec/inspect/tensors.h"

#include "codec/volume/glob.h"
#include "codec/volume/stem.h"

int tensors_choose(const struct volume *volume, const char *glob, struct bytes *out,
                   struct error *err)
{
    AUTO_BYTES struct bytes key = {0};
    uint32_t chosen_end = glob ? 0 : volume->count;
    uint32_t tensor_end = 0;
    for (uint32_t index = 0; index < volume->count;) {
        const struct item *item = volume_item(volume, index);
        if (index >= chosen_end) {
            TRY(key_read(volume, index, &key, err));
            if (span_is(bytes_span(&key), glob) ||
                (index >= tensor_end && key_matches(&key, item, glob)))
                chosen_end = item->end;
        }
        bool is_tensor = !item_is_collection(item);
        bool taken = is_tensor && index < chosen_end;
        if (taken)
            LIST_ADD(out, index);
        if (is_tensor && item->end > tensor_end)
            tensor_end = item->end;
        index = taken ? item->end : index + 1;
    }
    return bytes_check(out, err);
}

/* Whether `text` is `name`, with nothing after it but what may be subscripts. */
static bool starts_with_name(struct span text, struct span name)
{
    if (name.size > text.size || !span_equal(span_at(text.data, name.size), name))
        return false;
    struct span rest = span_at(text.data + name.size, text.size - name.size);
    while (span_skip(&rest, " "))
        continue;
    return !rest.size || rest.data[0] == '[';
}

typedef void speller(const struct volume *volume, uint32_t index, struct bytes *out);

static void spell_position(const struct volume *volume, uint32_t index, struct bytes *out)
{
    const struct item *item = volume_item(volume, index);
    if (!item->name_size && item->parent == VOLUME_ROOT)
        bytes_printf(out, "%u", item->position);
}

static int find_spelling(const struct volume *volume, speller *spell, struct span *text,
                         uint32_t *found, struct error *err)
{
    AUTO_BYTES struct bytes name = {0};
    size_t longest = 0;
    for (uint32_t index = 0; index < volume->count; index++, name.size = 0) {
        spell(volume, index, &name);
        if (name.size > longest && starts_with_name(*text, bytes_span(&name))) {
            longest = name.size;
            *found = index;
        }
    }
    *text = span_at(text->data + longest, text->size - longest);
    return bytes_check(&name, err);
}

/* Suggests a tensor whose key has the name in it, or else the first. */
static int fail_unknown(const struct volume *volume, const struct bytes *tensors, struct span name,
                        struct error *err)
{
    AUTO_BYTES struct bytes key = {0};
    uint32_t example = *LIST_ITEMS(uint32_t, tensors);
    size_t count = LIST_COUNT(uint32_t, tensors);
    LIST_EACH(const uint32_t, index, tensors) {
        TRY(key_read(volume, *index, &key, err));
        if (memmem(key.data, key.size, name.data, name.size)) {
            example = *index;
            break;
        }
    }
    TRY(key_read(volume, example, &key, err));
    if (!name.size)
        return fail(err, ENOENT, "name one of its %zu tensors, such as '%s'", count, key.data);
    return fail(err, ENOENT, "no tensor is named '%.*s'; it has %s'%s'", SPAN_FORMAT(name),
                count > 1 ? "others, such as " : "only ", key.data);
}

int tensors_find(const struct volume *volume, struct span *text, uint32_t *index, struct error *err)
{
    static speller *const spellers[] = {volume_key, stem_path, spell_position};
    AUTO_BYTES struct bytes tensors = {0};
    *index = NO_TENSOR;
    for (size_t i = 0; i < COUNT_OF(spellers) && *index == NO_TENSOR; i++)
        TRY(find_spelling(volume, spellers[i], text, index, err));
    if (*index != NO_TENSOR && !item_is_collection(volume_item(volume, *index)))
        return 0;
    if (*index != NO_TENSOR) {
        error_set(err, ENOENT, "this holds other tensors; name one of them");
        return volume_blame(volume, *index, err);
    }

    struct span rest = *text;
    struct span name = span_split(&rest, '[');
    TRY(tensors_choose(volume, NULL, &tensors, err));
    if (!tensors.size)
        return fail(err, ENOENT, "it has no tensors");
    if (name.size || LIST_COUNT(uint32_t, &tensors) > 1)
        return fail_unknown(volume, &tensors, name, err);
    *index = *LIST_ITEMS(uint32_t, &tensors);
    return 0;
}

/* The key that the item would have once it is packed, which names what has no name. */
static void spell_packed(const struct volume *volume, uint32_t index, struct bytes *out)
{
    const struct item *item = volume_item(volume, index);
    if (item->name_size || volume_scope(volume, item->parent) == item->parent) {
        volume_key(volume, index, out);
        return;
    }
    spell_packed(volume, item->parent, out);
    bytes_printf(out, ".%u", item->position);
}

struct side {
    const struct volume *volume;
    struct bytes tensors; /* uint32_t; NO_TENSOR once it has been matched. */
    struct bytes name;
};

static void side_free(struct side *side)
{
    bytes_free(&side->tensors);
    bytes_free(&side->name);
}

static struct span name_on(struct side *side, uint32_t index)
{
    side->name.size = 0;
    spell_packed(side->volume, index, &side->name);
    return bytes_span(&side->name);
}

static bool has_names(const struct side *side)
{
    LIST_EACH(const uint32_t, index, &side->tensors)
        if (volume_item(side->volume, *index)->name_size)
            return true;
    return false;
}

static bool goes_by_order(const struct side *a, const struct side *b)
{
    bool one_each = LIST_COUNT(uint32_t, &a->tensors) == 1 && b->tensors.size == a->tensors.size;
    return !has_names(a) || !has_names(b) ||
           (one_each && (a->volume->is_one_tensor || b->volume->is_one_tensor));
}

/* Gives the position of the name among the side's tensors, or NO_TENSOR. */
static uint32_t find_on(struct side *side, const struct table *names, struct span name)
{
    struct table_search search = {hash_span(side->volume->seed, name), 0};
    for (uint32_t position; table_next(names, &search, &position);) {
        uint32_t index = LIST_ITEMS(uint32_t, &side->tensors)[position];
        if (index != NO_TENSOR && span_equal(name_on(side, index), name))
            return position;
    }
    return NO_TENSOR;
}

int tensors_match(const struct volume *const volumes[2], struct bytes *out, struct error *err)
{
    __attribute__((cleanup(side_free))) struct side a = {.volume = volumes[0]};
    __attribute__((cleanup(side_free))) struct side b = {.volume = volumes[1]};
    AUTO_TABLE struct table names = {0};
    TRY(tensors_choose(a.volume, NULL, &a.tensors, err));
    TRY(tensors_choose(b.volume, NULL, &b.tensors, err));
    bool by_order = goes_by_order(&a, &b);
    uint32_t *others = LIST_ITEMS(uint32_t, &b.tensors);
    size_t count = LIST_COUNT(uint32_t, &b.tensors);
    for (uint32_t i = 0; !by_order && i < count; i++)
        TRY(table_add(&names, hash_span(b.volume->seed, name_on(&b, others[i])), i, err));

    for (uint32_t i = 0; i < LIST_COUNT(uint32_t, &a.tensors); i++) {
        struct match match = {{LIST_ITEMS(uint32_t, &a.tensors)[i], NO_TENSOR}};
        uint32_t position =
            by_order || !count ? i : find_on(&b, &names, name_on(&a, match.sides[0]));
        if (position < count) {
            match.sides[1] = others[position];
            others[position] = NO_TENSOR;
        }
        LIST_ADD(out, match);
    }
    for (size_t i = 0; i < count; i++) {
        struct match added = {{NO_TENSOR, others[i]}};
        if (others[i] != NO_TENSOR)
            LIST_ADD(out, added);
    }
    TRY(bytes_check(&a.name, err));
    TRY(bytes_check(&b.name, err));
    return bytes_check(out, err);
}
