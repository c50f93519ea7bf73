#include <float.h>
#include <math.h>

#include "codec/transform/coder.h"
#include "codec/values/kernels.h"
#include "codec/values/numbers.h"

struct cast {
    struct coder coder;
    const struct dtype *type;
};

/* Sub-byte elements that keep their type have only to be packed again. */
static int copy(struct coder *coder, const struct piece *piece, struct error *err)
{
    return array_read(&coder->input.array, (int64_t)piece->first, piece->count, piece->out, err);
}

/* A double that is just too large may have been rounded to the largest value itself. */
static int check_range(const struct cast *cast, const struct piece *piece, struct error *err)
{
    double largest = float_largest(cast->type);
    float limit = (float)fmin(largest, FLT_MAX);
    if (isless(largest_magnitude(piece->floats, piece->count), limit))
        return 0;
    for (size_t i = 0; i < piece->count; i++) {
        double value = coder_value(&cast->coder, piece, i);
        REQUIRE(islessequal(fabs(value), largest) || float_holds(cast->type, value), err,
                "the value %.9g overflows %s, which ends at %.9g; choose a wider type, or " CURE,
                value, cast->type->name, largest);
    }
    return 0;
}

static int convert(struct coder *coder, const struct piece *piece, struct error *err)
{
    const struct cast *cast = (const struct cast *)coder;
    if (coder->input.type->tag == DTYPE_FLOAT64) {
        TRY(array_read(&coder->input.array, (int64_t)piece->first, piece->count, piece->raw, err));
        shorten_doubles(piece->raw, piece->count, cast->type, piece->floats);
    } else {
        TRY(coder_read_floats(coder, piece, NULL, err));
    }
    TRY(check_range(cast, piece, err));
    convert_from_float32(cast->type, piece->floats, piece->count, piece->out);
    return 0;
}

int cast_new(struct input input, uint64_t count, const struct dtype *type, struct source **out,
             struct error *err)
{
    static const struct source_ops ops = {.read = coder_read, .close = source_free};
    struct cast *cast;
    NEW(cast, 1, err);
    cast->type = type;
    cast->coder = (struct coder){.input = input,
                                 .count = count,
                                 .per_code = 1,
                                 .bits = type->bits,
                                 .granule = 8,
                                 .compute = input.type == type ? copy : convert};
    source_init(*out = &cast->coder.source, &ops, written_size(type->bits, count));
    return 0;
}
