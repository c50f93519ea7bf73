#include "codec/writer/plan.h"
#include "fs/cli/commands.h"
#include "fs/system/service.h"

int command_pack(struct arguments *arguments, struct error *err)
{
    AUTO(plan_free) struct plan *plan = NULL;
    arguments->subject = NULL; /* Each error names its own file. */
    if (!arguments->output)
        return fail(err, EINVAL, "pack needs -o OUT");
    if (arguments->stream && arguments->group)
        return fail(err, EINVAL, "--group goes by names, and a --stream has none");
    service_raise_file_limit();
    TRY(plan_new(!arguments->stream, &plan, err));
    for (int i = 0; i < arguments->count; i++)
        TRY(plan_add_input(plan, arguments->operands[i], err));
    struct write_options options = {
        .stream = arguments->stream, .zstd_level = (int)arguments->zstd_level, .verb = "packing"};
    return plan_save(plan, arguments->group, options, arguments->output, err);
}
