#include "codec/transform/recipe.h"

#include "codec/base/text.h"

static const struct {
    const char *alias, *name;
} aliases[] = {
    {"bf16", "bfloat16"}, {"f16", "float16"},  {"fp16", "float16"},
    {"f32", "float32"},   {"fp32", "float32"}, {"float8_e4m3fn", "float8_e4m3"},
};

static int parse_type(const char *text, const struct dtype **out, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        text = strcasecmp(text, aliases[i].alias) == 0 ? aliases[i].name : text;
    *out = dtype_by_any_name(span_of(text));
    if (!*out || !(*out)->mantissa_bits || (*out)->bits > 64)
        return fail(err, EINVAL,
                    "--dtype takes a float type, such as float16, bfloat16, float32, float64, "
                    "float8_e4m3 or float8_e5m2, not '%s'",
                    text);
    return 0;
}

static int parse_shards(const char *text, struct recipe *out, struct error *err)
{
    struct span rest = span_of(text);
    uint64_t count;
    uint64_t axis = 0;
    bool has_count = parse_number(span_split(&rest, ':'), 10, &count);
    bool from_end = span_skip(&rest, "-");
    if (!has_count || !count || count > MAX_SHARDS ||
        (strchr(text, ':') && !parse_number(rest, 10, &axis)) || axis >= MAX_RANK)
        return fail(err, EINVAL, "--shard takes N or N:AXIS, with N from 1 to %d, not '%s'",
                    MAX_SHARDS, text);
    out->shards = (uint32_t)count;
    out->axis = from_end ? -(int32_t)axis : (int32_t)axis;
    return 0;
}

int recipe_parse(const char *dtype, const char *quantize, const char *shard, struct recipe *out,
                 struct error *err)
{
    *out = (struct recipe){0};
    if (dtype)
        TRY(parse_type(dtype, &out->type, err));
    if (quantize && !(out->scheme = scheme_by_name(quantize)))
        return fail(err, EINVAL, "--quantize takes int8, int4, nf4 or mxfp4, not '%s'", quantize);
    return shard ? parse_shards(shard, out, err) : 0;
}
