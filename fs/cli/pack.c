/* Open, transform, write. */
#include <sys/stat.h>

#include "codec/transform/transform.h"
#include "codec/values/verify.h"
#include "codec/volume/annex.h"
#include "codec/writer/group.h"
#include "codec/writer/merge.h"
#include "codec/writer/writer.h"
#include "fs/cli/commands.h"
#include "fs/cli/inputs.h"
#include "net/http/address.h"
#include "net/http/upload.h"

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

static bool has_globs(const struct arguments *arguments)
{
    return arguments->only.size || arguments->except.size;
}

static int open_inputs(struct arguments *arguments, struct bytes *notes, struct volume **out,
                       struct error *err)
{
    AUTO_MERGER struct merger merger = {0};
    enum target target = !arguments->stream     ? TARGET_CONTAINER
                         : has_globs(arguments) ? TARGET_NAMED_STREAM
                                                : TARGET_STREAM;
    TRY(merger_begin(&merger, target, notes_witness(notes), err));
    for (int i = 0; i < arguments->count; i++) {
        AUTO(volume_close) struct volume *input = NULL;
        arguments->subject = arguments->operands[i];
        TRY(input_open(arguments->subject, &arguments->location, target, notes, &input, err));
        TRY(merger_add(&merger, input, err));
    }
    arguments->subject = NULL;
    return merger_finish(&merger, out, err);
}

static int write_output(struct arguments *arguments, struct volume *volume, struct bytes *notes,
                        struct error *err)
{
    const struct location_options *remote = &arguments->location;
    struct write_options options = {.stream = arguments->stream,
                                    .no_checksums = arguments->no_checksums,
                                    .zstd_level = (int)arguments->zstd_level,
                                    .verb = "packing"};
    if (arguments->stream && volume_has_originals(volume))
        bytes_printf(notes, "left out the original types of quantized tensors, which a stream "
                            "cannot hold\n");
    if (!is_s3_url(arguments->output))
        return volume_save(volume, &options, arguments->output, err);
    arguments->subject = arguments->output;
    return volume_upload(volume, &options, arguments->output, &remote->credentials,
                         remote->open.timeout_ms, err);
}

static int check_flags(const struct arguments *arguments, struct recipe recipe, struct error *err)
{
    if (!arguments->output)
        return fail(err, EINVAL, "pack needs -o OUT");
    if (location_is_remote(arguments->output) && !is_s3_url(arguments->output))
        return fail(err, EINVAL, "the only address that pack writes to is s3://BUCKET/KEY");
    if (arguments->stream && arguments->group)
        return fail(err, EINVAL, "--group goes by names, and a --stream has none");
    if (arguments->location.open.rules.permissive)
        return fail(err, EINVAL, "pack writes only what is valid, so it cannot be --permissive");
    if (has_globs(arguments) && recipe_is_empty(recipe))
        return fail(err, EINVAL,
                    "--only and --except choose the tensors for --dtype, --quantize or --shard");
    return 0;
}

static int write_transformed(struct arguments *arguments, struct volume *input,
                             struct transform *transform, struct bytes *notes, struct error *err)
{
    AUTO(volume_close) struct volume *output = NULL;
    TRY(volume_transform(input, transform, notes, &output, err));
    TRY(write_output(arguments, output, notes, err));
    outcome_tell(&transform->outcome, transform->recipe, input, notes);
    return 0;
}

int command_pack(struct arguments *arguments, struct error *err)
{
    AUTO_TRANSFORM struct transform transform = {
        .choice = {.only = arguments->only, .except = arguments->except}};
    AUTO(volume_close) struct volume *merged = NULL;
    AUTO(volume_close) struct volume *grouped = NULL;
    AUTO(free) char *earlier = NULL;
    AUTO_BYTES struct bytes notes = {0};
    struct open_options *open = &arguments->location.open;
    TRY(recipe_parse(arguments->dtype, arguments->quantize, arguments->shard, &transform.recipe,
                     err));
    TRY(check_flags(arguments, transform.recipe, err));
    open->as_one = true;
    open->avoided = earlier = find_earlier_result(arguments);
    if (earlier)
        bytes_printf(&notes, "left out the earlier output, which lay in the folder\n");

    TRY(open_inputs(arguments, &notes, &merged, err));
    if (arguments->group) /* A partition takes one more level. */
        TRY(volume_group(merged, PORTABLE_DEPTH - (arguments->shard != NULL), &grouped, err));
    struct volume *volume = grouped ? grouped : merged;
    TRY(volume_verify(volume, &(struct verification){0}, err));
    TRY(recipe_is_empty(transform.recipe)
            ? write_output(arguments, volume, &notes, err)
            : write_transformed(arguments, volume, &transform, &notes, err));
    notes_print(&notes);
    return 0;
}
