/* A tensor is seen as [outer, axis, inner]. Its blocks are stored in the order of their scales: by
 * outer, then inner, then along the axis, which is padded with zeros to whole blocks. */
#include "codec/transform/quantizer.h"

#include <assert.h>
#include <float.h>
#include <math.h>

#include "codec/format/quantization.h"
#include "codec/transform/stash.h"
#include "codec/values/numbers.h"

enum { LONG_AXIS = 32 };

static uint64_t bits_of_line(const struct scheme *scheme, uint64_t length, uint32_t block)
{
    return divide_up(length, block) * ((uint64_t)block * dtype_by_tag(scheme->code_type)->bits +
                                       dtype_by_tag(scheme->scale_type)->bits);
}

/* The block that takes the least room, or 0. The specification allows none that is longer than its
 * axis, and MXFP none that is partial. */
static uint32_t best_block(const struct scheme *scheme, uint64_t length)
{
    uint32_t best = 0;
    for (uint32_t block = scheme->largest_block; block >= scheme->smallest_block; block /= 2)
        if (block <= length && (scheme->tag != SCHEME_MXFP || length % block == 0) &&
            (!best || bits_of_line(scheme, length, block) < bits_of_line(scheme, length, best)))
            best = block;
    return best;
}

/* The last axis that is long, or else the longest. */
static bool choose_axis(const struct scheme *scheme, const struct descriptor *d, uint32_t *best)
{
    uint64_t longest = 0;
    for (uint32_t axis = d->rank; axis-- > 0 && longest < LONG_AXIS;)
        if (d->shape[axis] > longest && best_block(scheme, d->shape[axis])) {
            longest = d->shape[axis];
            *best = axis;
        }
    return longest;
}

bool quantizer_suits(const struct scheme *scheme, const struct descriptor *d)
{
    return choose_axis(scheme, d, &(uint32_t){0});
}

void quantizer_describe(const struct scheme *scheme, struct descriptor *d)
{
    uint32_t axis = 0;
    choose_axis(scheme, d, &axis);
    uint32_t block = best_block(scheme, d->shape[axis]);
    assert(block);
    uint64_t stored = round_up(d->shape[axis], block);
    if (stored != d->shape[axis] || size_product(d->shape + axis + 1, d->rank - axis - 1) > 1)
        d->layout = LAYOUT_STRIDED;
    for (uint32_t other = d->rank; other-- > 0;) {
        d->strides[other] = other == axis ? 1 : (int64_t)stored;
        stored = size_mul(stored, other == axis ? 1 : d->shape[other]);
    }
    d->flags |= HAS_QUANTIZATION;
    d->quantization = (struct quantization){.scheme = scheme->tag,
                                            .version = 1,
                                            .symmetric = true,
                                            .scale_type = scheme->scale_type,
                                            .axis = axis,
                                            .block_size = block,
                                            .scale_buffer = 1,
                                            .zero_point_buffer = NO_BUFFER};
    descriptor_add_buffer(d, packed_size(descriptor_element_bits(d), stored));
    descriptor_add_buffer(d, packed_size(dtype_by_tag(scheme->scale_type)->bits, stored / block));
}

struct quantizer {
    struct coder codes, scales; /* The first owns it. */
    struct quantizing what;
    uint64_t length, inner; /* Of the axis, and of all that follow it. */
    uint32_t block;
    struct stash stash;
};

static int read_blocks(const struct quantizer *q, const struct piece *piece, struct error *err)
{
    uint64_t padded = round_up(q->length, q->block);
    AUTO(free) int64_t *positions = NULL;
    if (padded == q->length && q->inner == 1)
        return coder_read_floats(&q->codes, piece, NULL, err);
    NEW_RAW(positions, piece->count, err);
    uint64_t at = piece->first % padded;
    for (uint64_t line = piece->first / padded, done = 0; done < piece->count; line++, at = 0) {
        uint64_t start = line / q->inner * q->length * q->inner + line % q->inner;
        for (; at < padded && done < piece->count; at++)
            positions[done++] = at < q->length ? (int64_t)(start + at * q->inner) : ABSENT;
    }
    return coder_read_floats(&q->codes, piece, positions, err);
}

static int refuse(const struct quantizer *q, const struct piece *piece, float limit,
                  struct error *err)
{
    size_t at = 0;
    while (islessequal(fabsf(piece->floats[at]), limit))
        at++;
    double value = coder_value(&q->codes, piece, at);
    const char *type = q->what.shown_as->bits < 32 ? q->what.shown_as->name : "float32";
    if (isfinite(value))
        return fail_invalid(err, "the value %.9g overflows %s; " CURE, value, type);
    return fail_invalid(err, "the value %g cannot be quantized; " CURE, value);
}

/* Gives the piece's scales, and its codes too if there is a `loss` to add to. */
static int quantize(const struct quantizer *q, const struct piece *piece, float *scales,
                    struct loss *loss, struct error *err)
{
    float limit = (float)fmin(float_largest(q->what.shown_as), FLT_MAX);
    struct batch batch = {.scheme = q->what.scheme, .block = q->block};
    TRY(read_blocks(q, piece, err));
    for (size_t done = 0; done < piece->count; done += batch.count) {
        batch.values = piece->floats + done;
        batch.count = min_u64(piece->count - done, SCHEME_BATCH);
        batch.scales = scales + done / q->block;
        if (!batch_find_scales(&batch, limit))
            return refuse(q, piece, limit, err);
        if (loss)
            loss_add(loss, batch_encode(&batch, piece->out + done));
    }
    return 0;
}

static int compute_codes(struct coder *coder, const struct piece *piece, struct error *err)
{
    struct quantizer *q = (struct quantizer *)coder;
    float scales[CODER_PIECE / 2];
    struct loss loss = {0};
    TRY(quantize(q, piece, scales, &loss, err));
    stash_put(&q->stash, piece->first / q->block, piece->count / q->block, scales);
    LOCK(&q->what.tally->mutex);
    if (!piece->is_repeated)
        loss_add(&q->what.tally->loss, loss);
    return 0;
}

static int compute_scales(struct coder *coder, const struct piece *piece, struct error *err)
{
    struct quantizer *q = (void *)((uint8_t *)coder - offsetof(struct quantizer, scales));
    float scales[CODER_PIECE / 2];
    size_t count = piece->count / q->block;
    if (!stash_take(&q->stash, piece->first / q->block, count, scales))
        TRY(quantize(q, piece, scales, NULL, err));
    if (q->what.scheme->scale_type == DTYPE_FLOAT32)
        memcpy(piece->out, scales, count * sizeof *scales);
    for (size_t i = 0; q->what.scheme->scale_type == DTYPE_E8M0 && i < count; i++)
        piece->out[i] = (uint8_t)(load_le(&scales[i], 4) >> 23);
    return 0;
}

static void quantizer_close(struct source *codes)
{
    stash_free(&((struct quantizer *)codes)->stash);
    free(codes);
}

int quantizer_new(const struct quantizing *what, const struct descriptor *d, struct source **codes,
                  struct source **scales, struct error *err)
{
    static const struct source_ops ops = {.read = coder_read, .close = quantizer_close};
    uint32_t axis = d->quantization.axis;
    struct quantizer *q;
    NEW(q, 1, err);
    q->what = *what;
    q->length = d->shape[axis];
    q->inner = size_product(d->shape + axis + 1, d->rank - axis - 1);
    q->block = d->quantization.block_size;
    q->stash.count = quantization_parameters(d).count;
    q->codes = (struct coder){.input = what->input,
                              .count = q->stash.count * q->block,
                              .per_code = 1,
                              .bits = dtype_by_tag(d->type)->bits,
                              .granule = q->block,
                              .compute = compute_codes};
    q->scales = q->codes;
    q->scales.per_code = q->block;
    q->scales.bits = dtype_by_tag(what->scheme->scale_type)->bits;
    q->scales.compute = compute_scales;
    source_init(*codes = &q->codes.source, &ops, d->buffers[0].size);
    source_init(*scales = &q->scales.source, &ops, d->buffers[1].size);
    return 0;
}
