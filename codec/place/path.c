#include "codec/place/path.h"

#include <sys/stat.h>

#include "codec/place/directory.h"
#include "codec/place/folder.h"
#include "codec/place/kinds.h"
#include "codec/place/local.h"
#include "codec/place/shards.h"
#include "codec/place/survey.h"
#include "codec/place/weights.h"

enum { LARGEST_BARE_MODEL = 4096 }; /* Entries. */

/* Weights without a config are a model all the same, if the folder has no other source. */
static int is_bare_model(struct place *place, const struct place_listing *top, bool *answer,
                         struct error *err)
{
    AUTO_PLACE_LISTING struct place_listing survey = PLACE_LISTING_NONE;
    AUTO_WEIGHTS struct weights weights = {0};
    enum weights_kind kind = folder_weights_kind(top);
    LIST_EACH(const struct place_entry, entry, &top->entries)
        if (entry->is_folder && place->judges_by_name)
            return 0; /* It may have millions of entries, each thousand for a request. */
    if (kind == WEIGHTS_NONE || place_survey(place, "", LARGEST_BARE_MODEL, &survey, err) != 0)
        return 0;
    LIST_EACH(const struct place_entry, entry, &survey.entries) {
        const struct file_reader *reader;
        if (entry->is_folder || (!strchr(entry->name, '/') && entry_weights_kind(entry) == kind))
            continue;
        if (place_reader_of(place, entry->name, NULL, &reader, err) != 0 && !entry->flaw &&
            err->code != ENOENT)
            return -1;
        if (reader && !(reader->yields && kind == WEIGHTS_SAFETENSORS))
            return 0;
    }
    TRY(weights_choose(place, "", top, &weights, err));
    *answer = weights.files != NULL;
    return 0;
}

int place_read(struct place *place, struct volume *before, struct volume **out, struct error *err)
{
    AUTO_PLACE_LISTING struct place_listing top = PLACE_LISTING_NONE;
    AUTO(volume_close) struct volume *volume = NULL;
    /* Such a directory must not turn into a model and back as files come and go. */
    bool is_open_ended = place->options.follow || (before && before->format == FORMAT_DIRECTORY);
    top.stamped = is_open_ended || before;
    TRY(place_list(place, "", &top, err));
    bool as_one = place->options.as_one || is_model_folder(place, "", &top);
    if (!as_one && !is_open_ended)
        TRY(is_bare_model(place, &top, &as_one, err));
    TRY(as_one ? model_read(place, "", before, &volume, err)
               : directory_read(place, "", &top, before, &volume, err));
    REQUIRE(is_open_ended || volume->count || listing_first_kind(&top) != WEIGHTS_NONE, err,
            "the folder has no files of tensors; if it has sidecars, "
            "'hurray pack FOLDER -o OUT' makes one");
    *out = TAKE(volume);
    return 0;
}

/* An index has no magic, so a file with a name like this is taken for one if it is nothing else. */
static bool may_be_index(const char *name)
{
    return span_has_suffix(span_of(name), ".json");
}

static bool is_split_gguf(const char *name)
{
    return weights_kind_of(name) == WEIGHTS_GGUF && is_shard(name);
}

bool may_name_set(const char *name)
{
    return may_be_index(name) || is_split_gguf(name);
}

int place_read_file(struct place *place, const char *name, struct volume **out, struct error *err)
{
    AUTO_OPENED struct opened file = OPENED_NONE;
    const struct file_reader *reader = NULL;
    if (may_be_index(name))
        TRY(place_reader_of(place, name, NULL, &reader, err));
    if (may_name_set(name) && !reader)
        return sharded_set_read(place, name, out, err);
    TRY(place_open(place, name, &file, err));
    return volume_read(&file, span_of(name), &place->options, out, err);
}

static int open_file(const char *path, const char *name, bool is_regular,
                     const struct open_options *options, struct volume **out, struct error *err)
{
    AUTO(place_close) struct place *place = NULL;
    char folder[PATH_MAX];
    int fd;
    if (is_regular && may_name_set(name) && !options->follow) {
        TRY(path_format(folder, err, "%.*s", (int)(name - path), path));
        TRY(local_place_open(folder, REACH_ANYWHERE, options, &place, err));
        return place_read_file(place, name, out, err);
    }
    TRY(open_local(path, &fd, err));
    return volume_open_fd(fd, span_of(name), options, out, err);
}

int volume_open_path(const char *path, const struct open_options *options, struct place **place,
                     struct volume *before, struct volume **out, struct error *err)
{
    bool is_input = strcmp(path, "-") == 0;
    struct short_text input = path_of_fd(STDIN_FILENO);
    struct stat status = {0};
    /* One that was a folder is not asked again, as it may lie under our own mount by now. */
    if (!*place && (is_input ? fstat(STDIN_FILENO, &status) : stat(path, &status)) != 0)
        return fail_errno(err, "cannot open");
    if (*place || S_ISDIR(status.st_mode)) {
        TRY(local_place_renew(is_input ? input.text : path, REACH_ANYWHERE, options, place, err));
        return place_read(*place, before, out, err);
    }
    if (!before || !volume_is_current(before, stamp_of_file(&status)))
        return open_file(path, is_input ? "" : path_basename(path), S_ISREG(status.st_mode),
                         options, out, err);
    *out = volume_share(before);
    return 0;
}
