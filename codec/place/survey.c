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

void findings_note(struct findings *findings, const struct place_entry *entry,
                   const struct opened *file)
{
    findings->is_mixed |= entry->stamp.identity && entry->stamp.identity != file->stamp.identity;
}

static bool has_all_of(const struct place_listing *later, const struct place_listing *survey)
{
    const struct place_entry *entries = LIST_ITEMS(struct place_entry, &survey->entries);
    size_t count = LIST_COUNT(struct place_entry, &survey->entries);
    size_t found = 0;
    LIST_EACH(const struct place_entry, entry, &later->entries)
        found += found < count && entry->stamp.identity == entries[found].stamp.identity &&
                 strcmp(entry->name, entries[found].name) == 0;
    return found == count;
}

/* A new file can get the inode of one that was surveyed and then deleted, but not of one that we
 * have open by now. Files may be added meanwhile, unless that can be why something failed. */
bool survey_is_outdated(struct place *place, const char *folder, const struct place_listing *survey,
                        struct findings findings, bool failed)
{
    AUTO_PLACE_LISTING struct place_listing again = PLACE_LISTING_NONE;
    struct error ignored;
    if (findings.is_mixed || place_survey(place, folder, MAX_FOLDER_ENTRIES, &again, &ignored) != 0)
        return findings.is_mixed || !failed;
    return failed || findings.lacks_a_file
               ? listing_stamp(&again).identity != listing_stamp(survey).identity
               : !has_all_of(&again, survey);
}

static int open_each(struct place *place, const char *folder, const struct place_listing *survey,
                     struct findings *findings, struct error *err)
{
    LIST_EACH(const struct place_entry, entry, &survey->entries) {
        AUTO_OPENED struct opened file = OPENED_NONE;
        char path[PATH_MAX];
        if (entry->flaw || entry->is_folder)
            continue;
        TRY(path_join(path, folder, entry->name, err));
        if (place_open(place, path, &file, err) == 0)
            findings_note(findings, entry, &file);
        else if (err->code == ENOENT)
            findings->lacks_a_file = true;
        else
            return -1;
    }
    return 0;
}

int folder_stamp(struct place *place, const char *folder, struct stamp *out, struct error *err)
{
    for (int attempt = 0; attempt < MAX_REREADS; attempt++) {
        AUTO_PLACE_LISTING struct place_listing survey = PLACE_LISTING_NONE;
        struct findings findings = {0};
        TRY(place_survey(place, folder, MAX_FOLDER_ENTRIES, &survey, err));
        if (place->options.user)
            TRY(open_each(place, folder, &survey, &findings, err));
        *out = listing_stamp(&survey);
        if (!place->options.user || !survey_is_outdated(place, folder, &survey, findings, false))
            return 0;
    }
    return fail_restless(err);
}
