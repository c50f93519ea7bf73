#include "codec/format/quantization.h"

#include <math.h>

#include "codec/format/layout.h"

static const struct label schemes[] = {
    {SCHEME_PER_TENSOR, "per_tensor_affine"},
    {SCHEME_PER_CHANNEL, "per_channel_affine"},
    {SCHEME_PER_BLOCK, "per_block_affine"},
    {SCHEME_NF4, "nf4"},
    {SCHEME_MXFP, "mxfp"},
    {0, NULL},
};
static const struct label scale_types[] = {
    {DTYPE_FLOAT32, "float32"},
    {DTYPE_FLOAT16, "float16"},
    {DTYPE_BFLOAT16, "bfloat16"},
    {0, NULL},
};

const char *quantization_name(const struct descriptor *d)
{
    return label_name(schemes, d->quantization.scheme);
}

static bool has_scale_buffer(const struct quantization *q)
{
    return q->scheme >= SCHEME_PER_CHANNEL && q->scheme <= SCHEME_MXFP;
}

static bool may_have_zero_points(const struct quantization *q)
{
    return q->scheme == SCHEME_PER_CHANNEL || q->scheme == SCHEME_PER_BLOCK;
}

static bool has_blocks(const struct quantization *q)
{
    return q->scheme >= SCHEME_PER_BLOCK && q->scheme <= SCHEME_MXFP;
}

void quantization_fields(struct fields *f, struct descriptor *d)
{
    struct quantization *q = &d->quantization;
    field_choice(f, "scheme", schemes, &q->scheme);
    field_or(f, "scheme_version", FIELD_U8, &q->version, 1);
    if (may_have_zero_points(q))
        field_or(f, "symmetric", FIELD_BOOL, &q->symmetric,
                 d->buffer_count == layout_buffer_count(d) + 1);
    f->reserved(f, may_have_zero_points(q) ? 1 : 2);

    if (q->scheme == SCHEME_PER_TENSOR) {
        field(f, "scale", FIELD_F32, &q->scale);
        field_or(f, "zero_point", FIELD_I32, &q->zero_point, 0);
        f->reserved(f, 4);
    }
    if (has_scale_buffer(q)) {
        field(f, "axis", FIELD_U32, &q->axis);
        if (has_blocks(q))
            field(f, "block_size", FIELD_U32, &q->block_size);
        field_or(f, "scale_buffer_index", FIELD_U32, &q->scale_buffer, layout_buffer_count(d));
    }
    if (may_have_zero_points(q)) {
        field_or(f, "zero_point_buffer_index", FIELD_U32, &q->zero_point_buffer,
                 q->symmetric ? NO_BUFFER : d->buffer_count - 1U);
        field_choice_or_first(f, "scale_type", scale_types, &q->scale_type);
        f->reserved(f, 3);
    }
    f->blob(f, "padding", &q->padding, false);
}

static uint32_t zero_point_buffer(const struct quantization *q)
{
    return may_have_zero_points(q) && !q->symmetric ? q->zero_point_buffer : NO_BUFFER;
}

unsigned quantization_buffer_count(const struct descriptor *d)
{
    const struct quantization *q = &d->quantization;
    if (!has_scale_buffer(q))
        return 0;
    return zero_point_buffer(q) == NO_BUFFER || q->zero_point_buffer == q->scale_buffer ? 1 : 2;
}

const char *quantization_role(const struct descriptor *d, unsigned buffer)
{
    if (has_scale_buffer(&d->quantization) && buffer == d->quantization.scale_buffer)
        return "scales";
    return buffer == zero_point_buffer(&d->quantization) ? "zero_points" : NULL;
}

static uint64_t parameter_count(const struct descriptor *d)
{
    const struct quantization *q = &d->quantization;
    if (!has_blocks(q))
        return d->shape[q->axis];
    if (d->layout == LAYOUT_BLOCK_PAGED)
        return size_mul(d->paged.num_pages, d->paged.page_size);
    uint64_t count = 1;
    for (uint32_t axis = 0; axis < d->rank; axis++)
        count = size_mul(count, divide_up(d->shape[axis], axis == q->axis ? q->block_size : 1));
    return count;
}

struct parameters quantization_parameters(const struct descriptor *d)
{
    const struct quantization *q = &d->quantization;
    uint8_t type = may_have_zero_points(q)    ? q->scale_type
                   : q->scheme == SCHEME_MXFP ? DTYPE_E8M0
                                              : DTYPE_FLOAT32;
    struct parameters p = {0, dtype_by_tag(type), NO_BUFFER, zero_point_buffer(q), 0};
    if (has_scale_buffer(q)) {
        p.count = parameter_count(d);
        p.scale_buffer = q->scale_buffer;
        if (p.zero_point_buffer == p.scale_buffer)
            p.zero_point_offset = packed_size(p.scale_type->bits, p.count);
    }
    return p;
}

void quantization_stored_shape(const struct descriptor *d, uint64_t *shape)
{
    const struct quantization *q = &d->quantization;
    memcpy(shape, d->shape, d->rank * sizeof *shape);
    if (!has_blocks(q))
        return;
    shape[q->axis] = round_up(shape[q->axis], q->block_size);
    uint64_t padded = packed_size(descriptor_element_bits(d), size_product(shape, d->rank));
    if (d->buffers[0].size - d->byte_offset != padded)
        shape[q->axis] = d->shape[q->axis];
}

static bool accepts_type(uint8_t scheme, const struct dtype *type)
{
    bool integer = type->kind == KIND_SIGNED || type->kind == KIND_UNSIGNED;
    switch (scheme) {
    case SCHEME_NF4:
        return type->tag == DTYPE_UINT4;
    case SCHEME_MXFP:
        return type->tag == DTYPE_INT8 || type->tag == DTYPE_INT4 ||
               (type->kind == KIND_FLOAT && type->bits <= 8 && type->tag != DTYPE_E8M0);
    case SCHEME_PER_BLOCK:
        return integer && type->bits <= 8;
    default:
        return integer && type->bits <= 32;
    }
}

/* A block may be longer than its axis: the reference writes that, and the meaning is plain. */
static int validate_blocks(const struct descriptor *d, struct error *err)
{
    const struct quantization *q = &d->quantization;
    uint32_t size = q->block_size;
    uint32_t smallest = q->scheme == SCHEME_MXFP ? 16 : q->scheme == SCHEME_NF4 ? 8 : 2;
    REQUIRE(is_power_of_two(size) && size >= smallest, err,
            "block_size %u is not a power of two of at least %u", size, smallest);
    if (q->scheme == SCHEME_MXFP) {
        REQUIRE(size <= 2048, err, "an mxfp block_size is at most 2048");
        REQUIRE(d->shape[q->axis] && d->shape[q->axis] % size == 0, err,
                "the mxfp axis is not a positive multiple of block_size %u", size);
    }
    if (d->layout == LAYOUT_BLOCK_PAGED)
        REQUIRE(q->scheme == SCHEME_PER_BLOCK && q->axis == 0 && size == d->paged.page_size, err,
                "a block_paged tensor's blocks must be per_block_affine pages along axis 0");
    return 0;
}

static int validate_parameter_buffer(const struct descriptor *d, uint32_t buffer, uint64_t count,
                                     uint64_t bits, struct error *err)
{
    REQUIRE(buffer >= layout_buffer_count(d) && buffer < d->buffer_count, err,
            "buffer index %u does not name a quantization parameter buffer", buffer);
    return descriptor_is_dynamic(d) ? 0 : layout_require_buffer(d, buffer, count, bits, err);
}

static int validate_parameters(const struct descriptor *d, struct error *err)
{
    const struct quantization *q = &d->quantization;
    REQUIRE(q->axis < d->rank, err, "quantization axis %u is not below the rank", q->axis);
    REQUIRE(d->shape[q->axis] != DYNAMIC_DIMENSION, err, "the quantization axis is dynamic");
    if (has_blocks(q))
        TRY(validate_blocks(d, err));
    else
        REQUIRE(d->layout != LAYOUT_BLOCK_PAGED || q->axis > 0, err,
                "the paged axis cannot be quantized per channel");
    if (may_have_zero_points(q)) {
        REQUIRE(has_blocks(q) ? label_name(scale_types, q->scale_type) != NULL
                              : q->scale_type == DTYPE_FLOAT32,
                err, "this scheme has no scale type 0x%02X", q->scale_type);
        REQUIRE(q->symmetric == (q->zero_point_buffer == NO_BUFFER), err,
                "zero_point_buffer_index must be 0xFFFFFFFF if symmetric, and only then");
    }

    struct parameters p = quantization_parameters(d);
    uint64_t shared_bits = p.zero_point_buffer == p.scale_buffer ? p.scale_type->bits : 0;
    TRY(validate_parameter_buffer(d, p.scale_buffer, p.count, p.scale_type->bits, err));
    return p.zero_point_buffer == NO_BUFFER
               ? 0
               : validate_parameter_buffer(d, p.zero_point_buffer, p.count, shared_bits + 32, err);
}

int quantization_validate(const struct descriptor *d, struct error *err)
{
    const struct quantization *q = &d->quantization;
    const struct dtype *type = dtype_by_tag(d->type);
    REQUIRE(d->layout != LAYOUT_COMPOSITE, err, "a composite's head cannot be quantized");
    REQUIRE(quantization_name(d), err, "unknown quantization scheme 0x%02X", q->scheme);
    REQUIRE(q->version == 1, err, "quantization scheme version %u is not supported", q->version);
    REQUIRE(type && accepts_type(q->scheme, type), err, "%s cannot be stored as %s",
            quantization_name(d), type ? type->name : "an extension type");
    if (has_scale_buffer(q))
        return validate_parameters(d, err);
    REQUIRE(isfinite(q->scale) && q->scale != 0, err, "the scale must be finite and not zero");
    REQUIRE(dtype_holds(type, q->zero_point), err, "zero_point %d does not fit %s", q->zero_point,
            type->name);
    return 0;
}
