#include "codec/values/verify.h"

#include <stdio.h>

#include "fs/cli/commands.h"

/* A fault is printed when the next is found. The last is the command's own error. */
struct faults {
    const char *subject;
    struct error last;
};

static void add_fault(void *context, const struct error *fault)
{
    struct faults *faults = context;
    if (faults->last.code)
        report(faults->subject, faults->last.text);
    faults->last = *fault;
}

int command_verify(struct arguments *arguments, struct error *err)
{
    static const atomic_bool always = true;
    AUTO(volume_close) struct volume *volume = NULL;
    struct faults faults = {.subject = arguments->subject};
    struct verified counts = {0};
    struct error notice;
    struct read_rules *rules = &arguments->location.open.rules;
    *rules = (struct read_rules){true, rules->max_depth, add_fault, &faults};
    arguments->location.open.witness = (struct witness){add_fault, &faults};
    arguments->location.open.cache.distrusted = &always;
    if (location_open_flat(arguments->operands[0], &arguments->location, &volume, err) ||
        volume_verify(volume, &(struct verification){true, add_fault, &faults, &counts}, err))
        add_fault(&faults, err);
    *rules = (struct read_rules){0};
    if (faults.last.code || !volume) {
        *err = faults.last;
        return -1;
    }
    if (volume->growing && !volume->count)
        return fail(err, ENOENT,
                    "this server has no listing; name the items to verify with --keys");
    if (volume->advice)
        report(arguments->subject, volume->advice);
    if (verified_has_gaps(&counts, &notice))
        report(arguments->subject, notice.text);
    struct totals all = volume_totals(volume, 0, volume->count);
    uint64_t items = all.tensors + all.composites;
    printf("ok: %" PRIu64 " item%s\n", items, plural(items));
    return 0;
}
