/* Open, transform, write. */
#include <stdio.h>
#include <sys/stat.h>

#include "codec/values/verify.h"
#include "codec/volume/kept.h"
#include "codec/writer/group.h"
#include "codec/writer/merge.h"
#include "codec/writer/sidecars.h"
#include "codec/writer/writer.h"
#include "fs/cli/commands.h"
#include "net/http/address.h"
#include "net/http/upload.h"

/* What was left out is told at the end, so that a failure is one line. */
static void add_note(void *notes, const struct error *note)
{
    bytes_printf(notes, "%s\n", note->text);
}

static void print_notes(const struct bytes *notes)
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

static int add_input(const struct arguments *arguments, const char *location, struct merger *merger,
                     struct error *err)
{
    AUTO(volume_close) struct volume *input = NULL;
    if (is_sidecar_folder(location))
        TRY(sidecars_read(location, !arguments->stream, &merger->witness, &input, err));
    else
        TRY(location_open_flat(location, &arguments->location, &input, err));
    if (input->growing && !input->count)
        return fail(err, ENOENT, "this server has no listing; name the items to pack with --keys");
    note_omissions(input, arguments->stream, merger->witness.context);
    return merger_add(merger, input, err);
}

/* An earlier result that lies in a folder is about to be replaced, and is not packed into the new
 * one. Any other file of that name is, or it would be lost. Gives its real path, or NULL. */
static char *find_earlier_result(const struct arguments *arguments)
{
    AUTO(volume_close) struct volume *volume = NULL;
    AUTO(free) char *output = realpath(arguments->output, NULL);
    struct stat status;
    struct error ignored;
    bool inside = false;
    for (int i = 0; output && i < arguments->count; i++) {
        AUTO(free) char *input = realpath(arguments->operands[i], NULL);
        inside |= input && path_is_within(output, input) && strcmp(output, input) != 0;
    }
    return inside && stat(output, &status) == 0 && S_ISREG(status.st_mode) &&
                   location_open(output, &arguments->location, &volume, &ignored) == 0 &&
                   volume->was_folder
               ? TAKE(output)
               : NULL;
}

static int open_inputs(struct arguments *arguments, struct bytes *notes, struct volume **out,
                       struct error *err)
{
    AUTO_MERGER struct merger merger = {0};
    TRY(merger_begin(&merger, arguments->stream, (struct witness){add_note, notes}, err));
    for (int i = 0; i < arguments->count; i++) {
        arguments->subject = arguments->operands[i];
        TRY(add_input(arguments, arguments->subject, &merger, err));
    }
    arguments->subject = NULL;
    return merger_finish(&merger, out, err);
}

static int write_output(struct arguments *arguments, struct volume *volume, struct error *err)
{
    const struct location_options *remote = &arguments->location;
    struct write_options options = {
        .stream = arguments->stream, .zstd_level = (int)arguments->zstd_level, .verb = "packing"};
    if (!is_s3_url(arguments->output))
        return volume_save(volume, &options, arguments->output, err);
    arguments->subject = arguments->output;
    return volume_upload(volume, &options, arguments->output, &remote->credentials,
                         remote->open.timeout_ms, err);
}

int command_pack(struct arguments *arguments, struct error *err)
{
    AUTO(volume_close) struct volume *merged = NULL;
    AUTO(volume_close) struct volume *grouped = NULL;
    AUTO(free) char *earlier = NULL;
    AUTO_BYTES struct bytes notes = {0};
    struct open_options *open = &arguments->location.open;
    if (!arguments->output)
        return fail(err, EINVAL, "pack needs -o OUT");
    if (location_is_remote(arguments->output) && !is_s3_url(arguments->output))
        return fail(err, EINVAL, "the only address that pack writes to is s3://BUCKET/KEY");
    if (arguments->stream && arguments->group)
        return fail(err, EINVAL, "--group goes by names, and a --stream has none");
    if (open->rules.permissive)
        return fail(err, EINVAL, "pack writes only what is valid, so it cannot be --permissive");
    open->as_one = true;
    open->avoided = earlier = find_earlier_result(arguments);
    if (earlier)
        bytes_printf(&notes, "left out the earlier output, which lay in the folder\n");

    TRY(open_inputs(arguments, &notes, &merged, err));
    if (arguments->group)
        TRY(volume_group(merged, &grouped, err));
    struct volume *volume = grouped ? grouped : merged;
    TRY(volume_verify(volume, &(struct verification){0}, err));
    TRY(write_output(arguments, volume, err));
    print_notes(&notes);
    return 0;
}
