#include "codec/transform/choice.h"

#include "codec/volume/glob.h"

enum { FOUND_TENSOR = 1, FOUND_MATRIX = 2 };

static size_t count_only(const struct choice *choice)
{
    return LIST_COUNT(const char *, &choice->only);
}

static size_t count_globs(const struct choice *choice)
{
    return count_only(choice) + LIST_COUNT(const char *, &choice->except);
}

static const char *glob_at(const struct choice *choice, size_t i)
{
    return i < count_only(choice)
               ? LIST_ITEMS(const char *, &choice->only)[i]
               : LIST_ITEMS(const char *, &choice->except)[i - count_only(choice)];
}

static int survey(struct choice *choice, const struct volume *volume, uint32_t index,
                  struct error *err)
{
    AUTO_BYTES struct bytes key = {0};
    const struct item *item = volume_item(volume, index);
    struct descriptor d;
    item_decode(item, &d);
    TRY(key_read(volume, index, &key, err));
    for (size_t i = 0; i < count_globs(choice); i++)
        if (key_matches(&key, item, glob_at(choice, i)))
            choice->found[i] |= FOUND_TENSOR | (d.rank >= 2 ? FOUND_MATRIX : 0);
    return interrupt_check(err);
}

int choice_begin(struct choice *choice, const struct volume *volume, struct bytes *notes,
                 struct error *err)
{
    NEW(choice->found, count_globs(choice), err);
    for (uint32_t index = 0; count_globs(choice) && index < volume->count;) {
        bool is_collection = item_is_collection(volume_item(volume, index));
        if (!is_collection)
            TRY(survey(choice, volume, index, err));
        index = is_collection ? index + 1 : volume_end(volume, index);
    }
    for (size_t i = 0; i < count_globs(choice); i++) {
        if (choice->found[i])
            continue;
        error_set(err, ENOENT, "--%s '%s' matches no tensor",
                  i < count_only(choice) ? "only" : "except", glob_at(choice, i));
        if (i < count_only(choice))
            return -1;
        bytes_printf(notes, "%s\n", err->text);
    }
    return 0;
}

void choice_free(struct choice *choice)
{
    free(choice->found);
}

int choice_judge(const struct choice *choice, const struct volume *volume, uint32_t index,
                 enum verdict *out, struct error *err)
{
    AUTO_BYTES struct bytes key = {0};
    TRY(key_read(volume, index, &key, err));
    *out = count_only(choice) ? NOT_CHOSEN : CHOSEN;
    for (size_t i = 0; i < count_globs(choice); i++) {
        if (!key_matches(&key, volume_item(volume, index), glob_at(choice, i)))
            continue;
        if (i >= count_only(choice))
            *out = NOT_CHOSEN;
        else if (*out != SINGLED_OUT)
            *out = choice->found[i] & FOUND_MATRIX ? CHOSEN : SINGLED_OUT;
    }
    return 0;
}
