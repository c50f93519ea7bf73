#include "codec/place/place.h"

#include <fnmatch.h>

#include "codec/place/kinds.h"

struct place *place_share(struct place *place)
{
    place->owners++;
    return place;
}

void place_close(struct place *place)
{
    if (place && --place->owners == 0)
        place->ops->close(place);
}

static int blame(const char *path, struct error *err)
{
    return *path ? fail_within(err, "%s", path) : -1;
}

static int compare_entries(const void *a, const void *b)
{
    return strverscmp(((const struct place_entry *)a)->name, ((const struct place_entry *)b)->name);
}

int place_list(struct place *place, const char *folder, struct place_listing *out,
               struct error *err)
{
    unsigned depth = 0;
    for (const char *slash = folder; (slash = strchr(slash, '/')); slash++)
        depth++;
    REQUIRE(depth < MAX_FOLDER_DEPTH, err, "%s: folders nest deeper than the limit of %d", folder,
            MAX_FOLDER_DEPTH);
    if (interrupt_check(err) || place->ops->list(place, folder, out, err))
        return blame(folder, err);
    if (out->entries.size)
        qsort(out->entries.data, LIST_COUNT(struct place_entry, &out->entries),
              sizeof(struct place_entry), compare_entries);
    return 0;
}

int place_open(struct place *place, const char *path, struct opened *out, struct error *err)
{
    return interrupt_check(err) || place->ops->open(place, path, out, err) ? blame(path, err) : 0;
}

void place_listing_free(struct place_listing *listing)
{
    bytes_free(&listing->entries);
    arena_free(&listing->names);
    close_at_exit(&listing->origin);
}

void place_listing_clear(struct place_listing *listing)
{
    place_listing_free(listing);
    *listing = (struct place_listing){.stamped = listing->stamped, .origin = -1};
}

int fail_restless(struct error *err)
{
    return fail(err, ESTALE, "it is being replaced faster than it can be read");
}

int path_join(char path[PATH_MAX], const char *folder, const char *name, struct error *err)
{
    return path_format(path, err, "%s%s%s", folder, *folder && *name ? "/" : "", name);
}

const struct place_entry *listing_find(const struct place_listing *listing, const char *name)
{
    size_t count = LIST_COUNT(struct place_entry, &listing->entries);
    return count ? bsearch(&(struct place_entry){.name = name}, listing->entries.data, count,
                           sizeof(struct place_entry), compare_entries)
                 : NULL;
}

struct stamp listing_stamp(const struct place_listing *listing)
{
    struct stamp stamp = {0};
    LIST_EACH(const struct place_entry, entry, &listing->entries)
        stamp_add(&stamp, entry->name, entry->flaw ? (struct stamp){1, 1} : entry->stamp);
    return stamp;
}

bool listing_has_file(const struct place_listing *listing, const char *name)
{
    const struct place_entry *entry = listing_find(listing, name);
    return entry && !entry->is_folder;
}

int place_pass_over(struct place *place, const char *path, const char *flaw, struct error *err)
{
    error_set(err, EBADMSG, "%s: %s", path, flaw);
    return pass_over(&place->options.witness, err);
}

int place_reader_of(struct place *place, const char *path, const struct opened *file,
                    const struct file_reader **out, struct error *err)
{
    AUTO_OPENED struct opened own = OPENED_NONE;
    const struct file_reader *reader;
    *out = reader_of_name(span_of(path));
    if (!*out && place->judges_by_name && weights_kind_of(path) != WEIGHTS_NONE)
        *out = &archive_reader;
    if (*out || place->judges_by_name)
        return 0;
    if (!file)
        TRY(place_open(place, path, &own, err));
    file = file ? file : &own;
    if (!file->source->size)
        return 0;
    if (opened_reader(file, &reader, err) != 0)
        return err->code == EBADMSG ? 0 : blame(path, err);
    *out = reader_is_likely(reader, span_of(path)) ? reader : NULL;
    return 0;
}

static bool is_excluded(const struct place *place, const char *folder, const char *name)
{
    LIST_EACH(const char *const, glob, &place->options.excluded) {
        char path[PATH_MAX];
        char as_folder[PATH_MAX];
        struct error ignored;
        if (path_join(path, folder, name, &ignored) ||
            path_format(as_folder, &ignored, "%s/", path))
            return false;
        if (fnmatch(*glob, name, 0) == 0 || fnmatch(*glob, path, 0) == 0 ||
            (span_ends_with(span_of(*glob), "/") && fnmatch(*glob, as_folder, 0) == 0))
            return true;
    }
    return false;
}

bool place_wants(const struct place *place, const char *folder, const char *name,
                 struct place_listing *listing)
{
    bool hidden = *name == '.';
    bool excluded = !hidden && is_excluded(place, folder, name);
    listing->hidden += hidden;
    listing->excluded += excluded;
    return !hidden && !excluded;
}

int place_listing_add(struct place_listing *listing, struct place_entry entry, struct error *err)
{
    entry.name =
        (const char *)arena_copy(&listing->names, span_at(entry.name, strlen(entry.name) + 1));
    if (!entry.name)
        return fail_memory(err);
    LIST_ADD(&listing->entries, entry);
    return bytes_check(&listing->entries, err);
}
