#include "codec/place/survey.h"

struct survey {
    struct place *place;
    const char *top;
    size_t limit;
    struct place_listing *out;
};

static int add_folder(const struct survey *survey, const char *folder, struct error *err)
{
    AUTO_PLACE_LISTING struct place_listing listing = PLACE_LISTING_STAMPED;
    struct place_listing *out = survey->out;
    char path[PATH_MAX];
    TRY(path_join(path, survey->top, folder, err));
    TRY(place_list(survey->place, path, &listing, err));
    out->hidden += listing.hidden;
    out->excluded += listing.excluded;
    LIST_EACH(const struct place_entry, entry, &listing.entries) {
        if (LIST_COUNT(struct place_entry, &out->entries) == survey->limit)
            return fail(err, EFBIG, "the folder has more entries than the limit of %zu",
                        survey->limit);
        TRY(path_join(path, folder, entry->name, err));
        struct place_entry found = *entry;
        found.name = path;
        TRY(place_listing_add(out, found, err));
        if (entry->is_folder)
            TRY(add_folder(survey, path, err));
    }
    return 0;
}

int place_survey(struct place *place, const char *folder, size_t limit, struct place_listing *out,
                 struct error *err)
{
    for (int attempt = 0; attempt < MAX_REREADS; attempt++) {
        if (add_folder(&(struct survey){place, folder, limit, out}, "", err) == 0)
            return 0;
        if (err->code != ENOENT || !out->entries.size) /* Otherwise a folder in it has just gone. */
            return -1;
        place_listing_clear(out);
    }
    return fail_restless(err);
}
