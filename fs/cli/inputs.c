#include "fs/cli/inputs.h"

#include <stdio.h>

#include "codec/place/local.h"
#include "codec/place/weights.h"
#include "codec/volume/kept.h"
#include "codec/writer/sidecars.h"
#include "fs/cli/commands.h"

static void add_note(void *notes, const struct error *note)
{
    bytes_printf(notes, "%s\n", note->text);
}

struct witness notes_witness(struct bytes *notes)
{
    return (struct witness){add_note, notes};
}

void notes_print(const struct bytes *notes)
{
    for (struct span lines = bytes_span(notes); lines.size;) {
        struct span line = span_split(&lines, '\n');
        fprintf(stderr, "hurray: %.*s\n", SPAN_FORMAT(line));
    }
}

static void note_omissions(const struct volume *input, bool as_stream, struct bytes *notes)
{
    size_t files = 0;
    LIST_EACH(const struct kept, file, &input->kept)
        files += as_stream && file->kind == KEPT_FILE && !file->part_count;
    const struct {
        uint64_t count;
        const char *one, *many;
    } omissions[] = {
        {input->hidden, "hidden file or folder", "hidden files or folders"},
        {input->excluded, "excluded file or folder", "excluded files or folders"},
        {files, "file that a stream cannot hold", "files that a stream cannot hold"},
        {input->flattened_kv, "served file's metadata", "served files' metadata"},
    };
    for (size_t i = 0; i < COUNT_OF(omissions); i++)
        if (omissions[i].count)
            bytes_printf(notes, "left out %" PRIu64 " %s\n", omissions[i].count,
                         omissions[i].count == 1 ? omissions[i].one : omissions[i].many);
    if (input->advice)
        bytes_printf(notes, "%s\n", input->advice);
}

/* Only the root of a mount has .hurray/files. */
static int check_files_are_there(const char *tree, struct error *err)
{
    AUTO(place_close) struct place *place = NULL;
    AUTO_PLACE_LISTING struct place_listing own = PLACE_LISTING_NONE;
    struct error absent;
    TRY(local_place_open(tree, REACH_ANYWHERE, &(struct open_options){0}, &place, err));
    REQUIRE(place_list(place, ".hurray", &own, &absent) == 0 ||
                !has_model_marker(place, ".views/safetensors"),
            err, "this shows only the tensors of a model; name its .views/safetensors instead");
    return 0;
}

int operand_open(const char *location, const struct location_options *options, bool named,
                 const struct witness *witness, struct volume **out, struct error *err)
{
    TRY(is_sidecar_folder(location) ? sidecars_read(location, named, witness, out, err)
                                    : location_open_flat(location, options, out, err));
    if ((*out)->growing && !(*out)->count)
        return fail(err, ENOENT, "this server has no listing; name the items to take with --keys");
    return 0;
}

void report_remarks(const char *location, const struct volume *volume)
{
    if (volume->advice)
        report(location, volume->advice);
    if (volume->damage)
        report(location, volume->damage);
}

int input_open(const char *location, const struct location_options *options, enum target target,
               struct bytes *notes, struct volume **out, struct error *err)
{
    AUTO(volume_close) struct volume *input = NULL;
    struct witness witness = notes_witness(notes);
    if (target == TARGET_CONTAINER && is_sidecar_folder(location))
        TRY(check_files_are_there(location, err));
    TRY(operand_open(location, options, target != TARGET_STREAM, &witness, &input, err));
    note_omissions(input, target != TARGET_CONTAINER, notes);
    *out = TAKE(input);
    return 0;
}
