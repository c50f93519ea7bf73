#include "fs/cli/inspect.h"

#include <math.h>

#include "codec/foreign/summary.h"
#include "codec/inspect/print.h"
#include "codec/values/tensor.h"
#include "fs/cli/inputs.h"

static void tell_of_stray_file(void *location, const struct error *why)
{
    report(location, why->text);
}

int collection_open(struct arguments *arguments, int operand, struct collection *out,
                    struct error *err)
{
    char *location = arguments->operands[operand];
    arguments->subject = location;
    TRY(operand_open(location, &arguments->location, true,
                     &(struct witness){tell_of_stray_file, location}, &out->volume, err));
    report_remarks(location, out->volume);
    return values_new(out->volume, &out->values, err);
}

void put_name(const struct specimen *specimen, struct bytes *out)
{
    bytes_printf(out, "%s",
                 volume_printable_key(specimen->collection->volume, specimen->index).text);
}

json_t *json_of_name(const struct specimen *specimen)
{
    AUTO_BYTES struct bytes key = {0};
    volume_key(specimen->collection->volume, specimen->index, &key);
    return key.failed ? NULL : json_from_text(bytes_span(&key));
}

static void decode(const struct specimen *specimen, struct descriptor *d)
{
    item_decode(volume_item(specimen->collection->volume, specimen->index), d);
}

void put_type(const struct specimen *specimen, struct bytes *out)
{
    struct descriptor d;
    if (specimen->logical.type) {
        bytes_put(out, span_of(specimen->logical.type->name));
        return;
    }
    decode(specimen, &d);
    struct short_text scheme = summary_quantization(&d);
    bytes_printf(out, "%s", *scheme.text ? scheme.text : summary_type(&d).text);
}

json_t *json_of_type(const struct specimen *specimen)
{
    AUTO_BYTES struct bytes name = {0};
    put_type(specimen, &name);
    return name.failed ? NULL : json_from_text(bytes_span(&name));
}

json_t *json_of_sizes(const uint64_t *sizes, uint32_t count)
{
    AUTO(json_decref) json_t *list = json_array();
    for (uint32_t i = 0; i < count; i++)
        if (json_array_append_new(list, sizes[i] == DYNAMIC_DIMENSION ? json_null()
                                                                      : json_from_u64(sizes[i])))
            return NULL;
    return TAKE(list);
}

void put_shape(const struct specimen *specimen, struct bytes *out)
{
    struct descriptor d;
    if (specimen->logical.type) {
        summary_sizes(specimen->logical.shape, specimen->logical.rank, out);
        return;
    }
    decode(specimen, &d);
    summary_shape(&d, out);
}

json_t *json_of_shape(const struct specimen *specimen)
{
    struct descriptor d;
    if (specimen->logical.type)
        return json_of_sizes(specimen->logical.shape, specimen->logical.rank);
    decode(specimen, &d);
    return json_of_sizes(d.shape, d.rank);
}

void put_index(const struct specimen *specimen, uint64_t position, struct bytes *out)
{
    uint64_t index[MAX_RANK];
    unravel(position, specimen->logical.shape, specimen->logical.rank, index);
    summary_sizes(index, specimen->logical.rank, out);
}

json_t *json_of_index(const struct specimen *specimen, uint64_t position)
{
    uint64_t index[MAX_RANK];
    unravel(position, specimen->logical.shape, specimen->logical.rank, index);
    return json_of_sizes(index, specimen->logical.rank);
}

void put_real(bool whole, long double value, struct bytes *out)
{
    if (isnan(value))
        bytes_printf(out, "nan");
    else if (whole && value <= UINT64_MAX)
        bytes_printf(out, "%.0Lf", value);
    else
        bytes_printf(out, "%.6Lg", value);
}

json_t *json_of_real(bool whole, long double value)
{
    return json_from_number(whole && value <= UINT64_MAX ? KIND_SIGNED : KIND_FLOAT,
                            (struct number){.real = value});
}

bool is_whole(const struct specimen *specimen)
{
    enum dtype_kind kind = specimen->logical.type->kind;
    return kind != KIND_FLOAT && kind != KIND_COMPLEX;
}
