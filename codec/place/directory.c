#include "codec/place/directory.h"

#include "codec/place/folder.h"
#include "codec/place/weights.h"
#include "codec/volume/kept.h"

enum { AS_FOLDER, AS_TENSORS, AS_BYTES };

struct directory {
    struct opener opener;
    struct place *place;
    char path[];
};

int model_read(struct place *place, const char *folder, struct volume *before, struct volume **out,
               struct error *err)
{
    struct stamp now;
    if (!before || before->format != FORMAT_FOLDER || folder_stamp(place, folder, &now, err) != 0 ||
        !volume_is_current(before, now))
        return folder_read(place, folder, out, err);
    *out = volume_share(before);
    return 0;
}

static int open_folder(struct place *place, const char *path, struct volume *before,
                       struct volume **out, struct error *err)
{
    AUTO_PLACE_LISTING struct place_listing listing = PLACE_LISTING_NONE;
    listing.stamped = before;
    TRY(place_list(place, path, &listing, err));
    if (!is_model_folder(place, path, &listing))
        return directory_read(place, path, &listing, before, out, err);
    return model_read(place, path, before, out, err) ? fail_within(err, "%s", path) : 0;
}

static int hold_bytes(const struct opened *file, struct span name, struct volume **out,
                      struct error *err)
{
    AUTO(volume_close) struct volume *volume = NULL;
    TRY(volume_new(&volume, err));
    volume->was_folder = true;
    volume->modified = file->modified;
    volume->stamp = file->stamp;
    TRY(volume_add_origin(volume, file->origin, err));
    TRY(kept_add_plain(volume, name, file->source, err));
    *out = TAKE(volume);
    return 0;
}

static const char *name_of(const struct link *link)
{
    return (const char *)link->name.data;
}

static int open_link(struct opener *opener, const struct link *link, struct volume **out,
                     struct error *err)
{
    const struct directory *directory = (struct directory *)opener;
    AUTO_OPENED struct opened file = OPENED_NONE;
    char path[PATH_MAX];
    TRY(path_join(path, directory->path, name_of(link), err));
    if (link->how == AS_FOLDER)
        return open_folder(directory->place, path, NULL, out, err);
    TRY(place_open(directory->place, path, &file, err));
    if (link->how == AS_BYTES)
        return hold_bytes(&file, link->name, out, err);
    return volume_read(&file, link->name, &directory->place->options, out, err)
               ? fail_within(err, "%s", path)
               : 0;
}

static void directory_free(struct opener *opener)
{
    place_close(((struct directory *)opener)->place);
    free(opener);
}

struct reading {
    struct directory *directory;
    const struct place_listing *listing;
    struct link *(*carried)[2]; /* For each entry: its links that go on, as tensors and as bytes. */
    bool is_later;              /* There is an earlier volume, */
    bool has_changed;           /* and not all of its links go on as they are. */
};

static void reading_free(struct reading *r)
{
    for (size_t i = 0; r->carried && i < LIST_COUNT(struct place_entry, &r->listing->entries);
         i++) {
        link_close(r->carried[i][0]);
        link_close(r->carried[i][1]);
    }
    free(r->carried);
    if (r->directory)
        opener_close(&r->directory->opener);
}

static struct link **carried_for(const struct reading *r, const struct place_entry *entry,
                                 unsigned how)
{
    return &r->carried[entry - LIST_ITEMS(struct place_entry, &r->listing->entries)]
                      [how == AS_BYTES];
}

/* A folder that cannot be read now gets a new link, and whoever follows that is told why. */
static int carry_folder(struct reading *r, struct link *link, struct link **out, struct error *err)
{
    AUTO(volume_close) struct volume *now = NULL;
    char path[PATH_MAX];
    TRY(path_join(path, r->directory->path, name_of(link), err));
    if (open_folder(r->directory->place, path, link->target, &now, err) != 0)
        return is_our_trouble(err) ? -1 : 0;
    if (now != link->target)
        return link_new(link->name, NULL, AS_FOLDER, now, out, err);
    *out = link_share(link);
    return 0;
}

/* A link that has not been followed will find the newest version by itself. */
static int carry(struct reading *r, struct link *link, struct error *err)
{
    const struct place_entry *entry = listing_find(r->listing, name_of(link));
    const struct volume *target = link->target;
    if (!entry || entry->flaw || entry->is_folder != (link->how == AS_FOLDER)) {
        r->has_changed = true;
        return 0;
    }
    struct link **carried = carried_for(r, entry, link->how);
    if (target && entry->is_folder)
        TRY(carry_folder(r, link, carried, err));
    else if (target ? volume_is_current(target, entry->stamp)
                    : ((struct directory *)link->opener)->place == r->directory->place)
        *carried = link_share(link);
    r->has_changed |= *carried != link;
    return 0;
}

static int add_link(const struct reading *r, struct builder *builder,
                    const struct place_entry *entry, unsigned how, uint32_t *number,
                    struct error *err)
{
    struct link **link = carried_for(r, entry, how);
    if (!*link)
        TRY(link_new(span_of(entry->name), &r->directory->opener, how, NULL, link, err));
    return how == AS_BYTES ? link_add(builder->volume, *link, number, err)
                           : link_add_folder(builder, *link, number, err);
}

static int add_entry(const struct reading *r, struct builder *builder,
                     const struct place_entry *entry, struct error *err)
{
    struct place *place = r->directory->place;
    struct kept file = {span_of(entry->name),
                        .kind = entry->is_folder ? KEPT_LINKED_FOLDER : KEPT_LINKED_FILE};
    const struct file_reader *reader = NULL;
    char path[PATH_MAX];
    TRY(path_join(path, r->directory->path, entry->name, err));
    if (entry->flaw)
        return r->is_later ? 0 : place_pass_over(place, path, entry->flaw, err);
    /* One file that cannot be read is no reason to lose the others. One that has gone is no loss.
     */
    if (!entry->is_folder && place_reader_of(place, path, NULL, &reader, err) != 0 &&
        err->code != ENOENT)
        TRY(pass_over(&place->options.witness, err));
    if (entry->is_folder || reader)
        TRY(add_link(r, builder, entry, entry->is_folder ? AS_FOLDER : AS_TENSORS, &file.source,
                     err));
    if (!entry->is_folder)
        TRY(add_link(r, builder, entry, AS_BYTES, &file.source, err));
    return kept_add(builder->volume, file, NULL, err);
}

static int build(const struct reading *r, struct volume **out, struct error *err)
{
    AUTO(volume_close) struct volume *volume = NULL;
    AUTO(builder_free) struct builder *builder = NULL;
    TRY(builder_new_volume((struct read_rules){0}, &volume, &builder, err));
    volume->format = FORMAT_DIRECTORY;
    volume->format_name = "directory";
    volume->was_folder = true;
    volume->modified = r->listing->modified;
    volume->stamp = listing_stamp(r->listing);
    TRY(volume_add_origin(volume, r->listing->origin, err));
    LIST_EACH(const struct place_entry, entry, &r->listing->entries)
        TRY(add_entry(r, builder, entry, err));
    *out = TAKE(volume);
    return 0;
}

int directory_read(struct place *place, const char *folder, const struct place_listing *listing,
                   struct volume *before, struct volume **out, struct error *err)
{
    __attribute__((cleanup(reading_free))) struct reading r = {
        .listing = listing, .is_later = before && before->format == FORMAT_DIRECTORY};
    if (!(r.directory = allocate_zeroed(1, sizeof *r.directory + strlen(folder) + 1)))
        return fail_memory(err);
    *r.directory = (struct directory){{open_link, directory_free, 1}, place_share(place)};
    memcpy(r.directory->path, folder, strlen(folder) + 1);
    NEW(r.carried, LIST_COUNT(struct place_entry, &listing->entries), err);
    if (!r.is_later)
        return build(&r, out, err);
    LIST_EACH(struct link *, link, &before->links)
        TRY(carry(&r, *link, err));
    if (r.has_changed || listing_stamp(listing).version != before->stamp.version)
        return build(&r, out, err);
    *out = volume_share(before);
    return 0;
}
