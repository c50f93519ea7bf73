#include <stdio.h>

#include "codec/foreign/sidecar.h"
#include "codec/foreign/summary.h"
#include "codec/format/layout.h"
#include "codec/volume/stem.h"
#include "fs/cli/commands.h"
#include "fs/cli/grid.h"
#include "fs/cli/inputs.h"

static void put_branches(const struct volume *volume, const struct item *item, bool own,
                         struct bytes *out)
{
    if (item->parent == VOLUME_ROOT)
        return;
    const struct item *parent = volume_item(volume, item->parent);
    bool last = item->end == parent->end;
    put_branches(volume, parent, false, out);
    bytes_printf(out, "%s", own ? (last ? "└── " : "├── ") : (last ? "    " : "│   "));
}

/* Appends the row's cells, each ended by a tab. */
static void put_row(const struct volume *volume, uint32_t index, struct bytes *out)
{
    const struct item *item = volume_item(volume, index);
    char name[4 * MAX_STEM_SIZE + 1];
    struct descriptor d;
    item_decode(item, &d);
    bool composite = item->flags & ITEM_COMPOSITE;
    text_printable(name, sizeof name, span_of(stem_of(item).text));
    put_branches(volume, item, true, out);
    bytes_printf(out, "%s%s\t", name,
                 !composite                   ? ""
                 : item->flags & ITEM_DAMAGED ? TORN_SUFFIX "/"
                                              : "/");
    if (!composite || d.composite.rule != RULE_GROUP) { /* A group's type and shape mean nothing. */
        bytes_printf(out, "%s\t", summary_type(&d).text);
        summary_shape(&d, out);
    } else {
        bytes_printf(out, "\t");
    }
    const char *layout = item->flags & ITEM_FOLDER ? ""
                         : composite               ? composite_rule_name(d.composite.rule)
                                                   : layout_by_tag(d.layout)->name;
    bytes_printf(out, "\t%s%s\t%s\t%s\t", layout, item->flags & ITEM_DAMAGED ? " (invalid)" : "",
                 summary_quantization(&d).text,
                 format_size(volume_totals(volume, index, item->end).data_size).text);
}

static int print_tree(const struct volume *volume, struct error *err)
{
    struct span heading = span_of("NAME\tTYPE\tSHAPE\tLAYOUT\tQUANTIZATION\tSIZE");
    AUTO_BYTES struct bytes row = {0};
    struct grid grid = {.alignment = "lllllr"};
    struct totals all = volume_totals(volume, 0, volume->count);
    grid_measure(&grid, heading);
    for (uint32_t index = 0; index < volume->count; index++, row.size = 0) {
        put_row(volume, index, &row);
        grid_measure(&grid, bytes_span(&row));
    }
    grid_print(&grid, heading);
    for (uint32_t index = 0; index < volume->count; index++, row.size = 0) {
        put_row(volume, index, &row);
        TRY(bytes_check(&row, err));
        grid_print(&grid, bytes_span(&row));
        TRY(check_output(err));
    }
    printf("%" PRIu64 " tensor%s, %" PRIu64 " composite%s, %s\n", all.tensors, plural(all.tensors),
           all.composites, plural(all.composites), format_size(all.data_size).text);
    return 0;
}

static int print_lines(const struct volume *volume, struct error *err)
{
    AUTO_BYTES struct bytes line = {0};
    for (uint32_t index = 0; index < volume->count; index++, line.size = 0) {
        TRY(sidecar_write_line(volume, index, &line, err));
        if (line.size)
            fwrite(line.data, 1, line.size, stdout);
        TRY(check_output(err));
    }
    return 0;
}

struct omissions {
    const char *subject;
    unsigned count;
};

static void report_omission(void *context, const struct error *why)
{
    struct omissions *omissions = context;
    report(omissions->subject, why->text);
    omissions->count++;
}

int command_ls(struct arguments *arguments, struct error *err)
{
    struct omissions omissions = {.subject = arguments->subject};
    AUTO(volume_close) struct volume *volume = NULL;
    arguments->location.open.witness = (struct witness){report_omission, &omissions};
    TRY(location_open_flat(arguments->operands[0], &arguments->location, &volume, err));
    report_remarks(arguments->subject, volume);
    TRY(arguments->json ? print_lines(volume, err) : print_tree(volume, err));
    REQUIRE(!omissions.count, err, "the listing lacks %u entr%s that cannot be read",
            omissions.count, omissions.count == 1 ? "y" : "ies");
    return 0;
}
