#include "codec/place/directory.h"

#include <sys/stat.h>

#include "codec/place/folder.h"
#include "codec/place/local.h"
#include "codec/place/survey.h"
#include "codec/place/weights.h"
#include "codec/volume/kept.h"

enum { AS_FOLDER, AS_TENSORS, AS_BYTES };
enum { LARGEST_BARE_MODEL = 4096 }; /* Entries. */

struct directory {
    struct opener opener;
    struct place *place;
    char path[];
};

static int directory_read(struct place *place, const char *folder,
                          const struct place_listing *listing, struct volume **out,
                          struct error *err);

static int open_folder(struct place *place, const char *path, struct volume **out,
                       struct error *err)
{
    AUTO_PLACE_LISTING struct place_listing listing = PLACE_LISTING_NONE;
    TRY(place_list(place, path, &listing, err));
    if (!is_model_folder(place, path, &listing))
        return directory_read(place, path, &listing, out, err);
    return folder_read(place, path, &listing, out, err) ? fail_within(err, "%s", path) : 0;
}

static int hold_bytes(const struct opened *file, struct span name, struct volume **out,
                      struct error *err)
{
    AUTO(volume_close) struct volume *volume = NULL;
    TRY(volume_new(&volume, err));
    volume->was_folder = true;
    volume->modified = file->modified;
    TRY(volume_add_origin(volume, file->origin, err));
    TRY(kept_add_plain(volume, name, file->source, err));
    *out = TAKE(volume);
    return 0;
}

static int open_link(struct opener *opener, struct span name, unsigned how, struct volume **out,
                     struct error *err)
{
    const struct directory *directory = (struct directory *)opener;
    AUTO_OPENED struct opened file = OPENED_NONE;
    char path[PATH_MAX];
    TRY(path_format(path, err, "%s%s%.*s", directory->path, *directory->path ? "/" : "",
                    SPAN_FORMAT(name)));
    if (how == AS_FOLDER)
        return open_folder(directory->place, path, out, err);
    TRY(place_open(directory->place, path, &file, err));
    if (how == AS_BYTES)
        return hold_bytes(&file, name, out, err);
    return volume_read(&file, name, &directory->place->options, out, err)
               ? fail_within(err, "%s", path)
               : 0;
}

static void directory_close(struct opener *opener)
{
    place_close(((struct directory *)opener)->place);
    free(opener);
}

static int add_entry(struct builder *builder, struct place *place, const char *folder,
                     const struct place_entry *entry, struct error *err)
{
    struct kept file = {span_of(entry->name),
                        .kind = entry->is_folder ? KEPT_LINKED_FOLDER : KEPT_LINKED_FILE};
    char path[PATH_MAX];
    TRY(path_join(path, folder, entry->name, err));
    if (entry->flaw)
        return place_pass_over(place, path, entry->flaw, err);
    if (entry->is_folder || place_holds_tensors(place, path))
        TRY(link_add_folder(
            builder, (struct link){file.path, entry->is_folder ? AS_FOLDER : AS_TENSORS, NULL},
            &file.source, err));
    if (!entry->is_folder)
        TRY(link_add(builder->volume, (struct link){file.path, AS_BYTES, NULL}, &file.source, err));
    return kept_add(builder->volume, file, NULL, err);
}

static int directory_read(struct place *place, const char *folder,
                          const struct place_listing *listing, struct volume **out,
                          struct error *err)
{
    AUTO(volume_close) struct volume *volume = NULL;
    AUTO(builder_free) struct builder *builder = NULL;
    TRY(builder_new_volume((struct read_rules){0}, &volume, &builder, err));
    struct directory *directory = allocate_zeroed(1, sizeof *directory + strlen(folder) + 1);
    if (!directory)
        return fail_memory(err);
    *directory = (struct directory){{open_link, directory_close}, place_share(place)};
    memcpy(directory->path, folder, strlen(folder) + 1);
    TRY(links_new(volume, &directory->opener, err));

    volume->format = FORMAT_DIRECTORY;
    volume->format_name = "directory";
    volume->was_folder = true;
    volume->modified = listing->modified;
    TRY(volume_add_origin(volume, listing->origin, err));
    LIST_EACH(const struct place_entry, entry, &listing->entries)
        TRY(add_entry(builder, place, folder, entry, err));
    *out = TAKE(volume);
    return 0;
}

/* Weights without a config are a model all the same, if the folder has no other source. */
static int is_bare_model(struct place *place, const struct place_listing *top, bool *answer,
                         struct error *err)
{
    AUTO_PLACE_LISTING struct place_listing survey = PLACE_LISTING_NONE;
    AUTO_WEIGHTS struct weights weights = {0};
    if (!listing_has_weights(top) || place_survey(place, "", LARGEST_BARE_MODEL, &survey, err) != 0)
        return 0;
    LIST_EACH(const struct place_entry, entry, &survey.entries)
        if (!entry->is_folder && (strchr(entry->name, '/') || !entry_is_weights(entry)) &&
            place_holds_tensors(place, entry->name))
            return 0;
    TRY(weights_choose(place, "", top, &weights, err));
    *answer = weights.files != NULL;
    return 0;
}

static bool has_named_source(const struct place_listing *listing)
{
    LIST_EACH(const struct place_entry, entry, &listing->entries)
        if (reader_of_name(span_of(entry->name)))
            return true;
    return false;
}

int place_read(struct place *place, struct volume **out, struct error *err)
{
    AUTO_PLACE_LISTING struct place_listing top = PLACE_LISTING_NONE;
    AUTO(volume_close) struct volume *volume = NULL;
    TRY(place_list(place, "", &top, err));
    REQUIRE(!listing_has_file(&top, "pytorch_model.bin") || has_named_source(&top), err,
            "this model has no safetensors weights; load it and call save_pretrained() first");
    bool as_one = place->options.as_one || is_model_folder(place, "", &top);
    if (!as_one)
        TRY(is_bare_model(place, &top, &as_one, err));
    TRY((as_one ? folder_read : directory_read)(place, "", &top, &volume, err));
    REQUIRE(volume->count || listing_has_weights(&top), err,
            "the folder has no safetensors, .npy or Hurray files; if it has sidecars, "
            "'hurray pack FOLDER -o OUT' makes one");
    *out = TAKE(volume);
    return 0;
}

int volume_open_path(const char *path, const struct open_options *options, struct volume **out,
                     struct error *err)
{
    AUTO(place_close) struct place *place = NULL;
    AUTO(close) int fd = -1;
    const char *name = strcmp(path, "-") == 0 ? "" : path_basename(path);
    char folder[PATH_MAX];
    struct stat status;
    TRY(open_local(path, &fd, err));
    if (fstat(fd, &status) != 0)
        return fail_errno(err, "cannot examine the source");
    if (S_ISDIR(status.st_mode)) {
        REQUIRE(!options->follow, err, "only a stream can be followed, and this is a folder");
        TRY(local_place_open(path_of_fd(fd).text, REACH_ANYWHERE, options, &place, err));
        return place_read(place, out, err);
    }
    if (S_ISREG(status.st_mode) && may_be_index(name) && !options->follow) {
        TRY(path_format(folder, err, "%.*s", (int)(name - path), path));
        TRY(local_place_open(folder, REACH_ANYWHERE, options, &place, err));
        if (!place_holds_tensors(place, name))
            return sharded_set_read(place, name, out, err);
    }
    return volume_open_fd(take_fd(&fd), span_of(name), options, out, err);
}
