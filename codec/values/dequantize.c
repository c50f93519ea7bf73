#include <math.h>

#include "codec/format/layout.h"
#include "codec/format/quantization.h"
#include "codec/values/kernels.h"
#include "codec/values/numbers.h"
#include "codec/values/tensor.h"

enum { VERIFY_BATCH = 1 << 16, KERNEL_ZERO_LIMIT = 1 << 30 };

/* A range, cut into runs of elements that share their parameters. */
struct runs {
    size_t count;
    uint32_t *lengths;
    int64_t *slots; /* In the parameter arrays. */
    float *scales;
    int32_t *zeros;
};

static void runs_free(struct runs *runs)
{
    free(runs->lengths);
    free(runs->slots);
    free(runs->scales);
    free(runs->zeros);
}

static void add_run(struct runs *runs, size_t length, uint64_t slot)
{
    runs->lengths[runs->count] = (uint32_t)length;
    runs->slots[runs->count++] = (int64_t)slot;
}

/* Sees the tensor as [outer, axis, inner]. Blocks are numbered by outer, inner, then block. */
static void cut_runs(const struct descriptor *d, uint64_t first, size_t count, struct runs *runs)
{
    const struct quantization *q = &d->quantization;
    bool blocks = q->scheme != SCHEME_PER_CHANNEL;
    uint64_t shape[3] = {UINT64_MAX, d->shape[q->axis],
                         size_product(d->shape + q->axis + 1, d->rank - q->axis - 1)};
    uint64_t per_axis = blocks ? divide_up(shape[1], q->block_size) : 0;
    int shift = blocks ? __builtin_ctz(q->block_size) : 0;
    bool along_axis = blocks && shape[2] == 1;
    uint64_t at[3];
    unravel(first, shape, 3, at);
    for (size_t done = 0, length; done < count; done += length) {
        uint64_t block = at[1] >> shift;
        if (along_axis)
            length = min_u64((block + 1) << shift, shape[1]) - at[1];
        else
            length = blocks ? 1 : shape[2] - at[2];
        length = min_u64(length, count - done);
        add_run(runs, length, (at[0] * shape[2] + at[2]) * per_axis + block);
        advance_index(at, shape, along_axis ? 2 : 3, length);
    }
}

/* A paged tensor has parameters for each token's slot in the pool. */
static void cut_paged_runs(const struct descriptor *d, size_t count, const int64_t *positions,
                           struct runs *runs)
{
    uint64_t token_size = d->shape[1] * d->shape[2];
    for (size_t done = 0, length; done < count; done += length) {
        uint64_t position = (uint64_t)positions[done];
        length = min_u64(token_size - position % token_size, count - done);
        add_run(runs, length, position / token_size);
    }
}

static int check_parameters(const struct tensor *tensor, const struct runs *runs, struct error *err)
{
    const struct descriptor *d = &tensor->d;
    const struct dtype *type = dtype_by_tag(d->type);
    struct parameters p = quantization_parameters(d);
    uint8_t scheme = d->quantization.scheme;
    for (size_t i = 0; scheme != SCHEME_MXFP && i < runs->count; i++) {
        float scale = runs->scales[i];
        REQUIRE(isfinite(scale) && (scheme == SCHEME_NF4 ? scale >= 0 : scale != 0), err,
                "at byte %" PRIu64 ": scale %" PRId64 " is %g, which %s does not allow",
                item_buffer(tensor->item, p.scale_buffer).offset +
                    (uint64_t)runs->slots[i] * dtype_width(p.scale_type),
                runs->slots[i], (double)scale, quantization_name(d));
        REQUIRE(scheme != SCHEME_PER_CHANNEL || dtype_holds(type, runs->zeros[i]), err,
                "at byte %" PRIu64 ": zero point %" PRId64 " does not fit %s",
                item_buffer(tensor->item, p.zero_point_buffer).offset + p.zero_point_offset +
                    (uint64_t)runs->slots[i] * 4,
                runs->slots[i], type->name);
    }
    return 0;
}

static int fetch_parameters(const struct tensor *tensor, struct runs *runs, struct error *err)
{
    struct parameters p = quantization_parameters(&tensor->d);
    struct array scales =
        array_of(tensor->volume, tensor->item, p.scale_buffer, p.scale_type->tag, 0);
    AUTO(free) uint32_t *codes = NULL;
    NEW_RAW(codes, runs->count, err);
    NEW_RAW(runs->scales, runs->count, err);
    NEW(runs->zeros, runs->count, err);
    TRY(array_gather(&scales, runs->slots, runs->count, codes, err));
    widen_to_float32(p.scale_type, codes, runs->count, runs->scales);
    if (p.zero_point_buffer != NO_BUFFER) {
        struct array zeros = array_of(tensor->volume, tensor->item, p.zero_point_buffer,
                                      DTYPE_INT32, p.zero_point_offset);
        TRY(array_gather(&zeros, runs->slots, runs->count, runs->zeros, err));
    }
    return check_parameters(tensor, runs, err);
}

static void apply_runs(const struct descriptor *d, const struct runs *runs, const uint8_t *codes,
                       float *out)
{
    const struct kernels *kernels = kernels_best();
    const struct dtype *type = dtype_by_tag(d->type);
    for (size_t i = 0; i < runs->count; i++) {
        size_t length = runs->lengths[i];
        float scale = runs->scales[i];
        int64_t zero = runs->zeros[i];
        if (d->quantization.scheme == SCHEME_NF4) {
            kernels->lookup(codes, length, nf4_levels, scale, out);
        } else if (type->kind == KIND_FLOAT) { /* Widened already. */
            for (size_t k = 0; k < length; k++)
                out[k] *= scale;
        } else if (type->bits <= 8 && llabs(zero) < KERNEL_ZERO_LIMIT) {
            kernels->affine(codes, length, type->kind == KIND_SIGNED, (int32_t)zero, scale, out);
        } else {
            for (size_t k = 0; k < length; k++)
                out[k] = scale * (float)(integer_at(type, codes, k) - zero);
        }
        codes += length * dtype_width(type);
        out += length;
    }
}

int dequantize(const struct tensor *tensor, uint64_t first, size_t count, const void *codes,
               const int64_t *positions, float *out, struct error *err)
{
    const struct descriptor *d = &tensor->d;
    const struct dtype *type = dtype_by_tag(d->type);
    struct quantization q = d->quantization;
    if (type->kind == KIND_FLOAT)
        widen_to_float32(type, codes, count, out);

    if (q.scheme == SCHEME_PER_TENSOR) {
        apply_runs(d,
                   &(struct runs){1, &(uint32_t){(uint32_t)count}, NULL, &q.scale, &q.zero_point},
                   codes, out);
    } else {
        __attribute__((cleanup(runs_free))) struct runs runs = {0};
        NEW_RAW(runs.lengths, count, err);
        NEW_RAW(runs.slots, count, err);
        if (d->layout == LAYOUT_BLOCK_PAGED && q.scheme == SCHEME_PER_BLOCK)
            cut_paged_runs(d, count, positions, &runs);
        else
            cut_runs(d, first, count, &runs);
        TRY(fetch_parameters(tensor, &runs, err));
        apply_runs(d, &runs, codes, out);
    }
    for (size_t i = 0; layout_is_sparse(d->layout) && i < count; i++)
        out[i] = positions[i] == ABSENT ? 0 : out[i];
    return 0;
}

static int verify_batch(const struct tensor *tensor, uint64_t first, size_t count,
                        struct error *err)
{
    __attribute__((cleanup(runs_free))) struct runs runs = {.count = count};
    NEW_RAW(runs.slots, count, err);
    for (size_t i = 0; i < count; i++)
        runs.slots[i] = (int64_t)(first + i);
    TRY(fetch_parameters(tensor, &runs, err));
    /* A view reads these two codes as 2^-127 and NaN, but nobody may write them. */
    for (size_t i = 0; tensor->d.quantization.scheme == SCHEME_MXFP && i < count; i++)
        REQUIRE(isnormal(runs.scales[i]), err,
                "at byte %" PRIu64 ": an mxfp scale is 0x00 or 0xFF, which are reserved",
                item_buffer(tensor->item, tensor->d.quantization.scale_buffer).offset + first + i);
    return 0;
}

int parameters_verify(const struct tensor *tensor, struct error *err)
{
    uint64_t count = quantization_parameters(&tensor->d).count;
    for (uint64_t first = 0; first < count; first += VERIFY_BATCH)
        TRY(verify_batch(tensor, first, min_u64(VERIFY_BATCH, count - first), err));
    return 0;
}
