#include <stdio.h>

#include "codec/inspect/print.h"
#include "codec/inspect/tensors.h"
#include "fs/cli/inspect.h"

static int write_out(void *context, struct span text, struct error *err)
{
    (void)context;
    fwrite(text.data, 1, text.size, stdout);
    return check_output(err);
}

static int show_json(const struct specimen *specimen, const struct view *view, struct error *err)
{
    AUTO_BYTES struct bytes text = {0};
    AUTO(json_decref)
    json_t *head =
        json_pack("{so so so}", "name", json_of_name(specimen), "dtype", json_of_type(specimen),
                  "shape", json_of_sizes(view->shape, view->rank));
    TRY(json_write(head, false, &text, err));
    printf("%.*s,\"values\":", (int)(text.size - strlen("}\n")), (const char *)text.data);
    TRY(print_as_json(specimen, view, &(struct consumer){.take = write_out}, err));
    return write_out(NULL, span_of("}\n"), err);
}

int command_show(struct arguments *arguments, struct error *err)
{
    AUTO_COLLECTION struct collection collection = {0};
    AUTO_SPECIMEN struct specimen specimen = {0};
    AUTO_BYTES struct bytes text = {0};
    struct span wanted = span_of(arguments->count > 1 ? arguments->operands[1] : "");
    struct view view;
    uint32_t index;
    TRY(collection_open(arguments, 0, &collection, err));
    TRY(tensors_find(collection.volume, &wanted, &index, err));
    TRY(specimen_open(&collection, index, &specimen, err));
    if (!specimen.logical.type) {
        error_set(err, ENODATA, "it has no defined values");
        return specimen_blame(&specimen, err);
    }
    TRY(view_parse(&specimen.logical, wanted, &view, err));
    if (arguments->json)
        return show_json(&specimen, &view, err);
    TRY(print_as_numpy(&specimen, &view, &text, err));
    return write_out(NULL, bytes_span(&text), err);
}
