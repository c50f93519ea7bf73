#include "codec/format/sections.h"

static const struct label devices[] = {
    {0, "cpu"},    {1, "cuda"},    {2, "rocm"},       {3, "metal"},  {4, "vulkan"},
    {5, "webgpu"}, {6, "hexagon"}, {7, "level_zero"}, {8, "opencl"}, {0, NULL},
};
static const struct label memory_classes[] = {
    {0, "standard"}, {1, "host_pinned"}, {2, "unified"}, {3, "peer"}, {0, NULL},
};
static const struct label sync_modes[] = {
    {0, "producer_synced"},
    {1, "event"},
    {2, "consumer_stream"},
    {0, NULL},
};
static const struct label member_roles[] = {
    {ROLE_CORRECTION, "correction"},
    {ROLE_BASE, "base"},
    {0, NULL},
};

/* By device: each has the memory classes from "standard" up to this one. */
static const uint8_t highest_memory_class[] = {2, 3, 3, 2, 3, 0, 2, 3, 2};

const struct statistic statistics_fields[STATISTIC_COUNT] = {
    {"nnz", FIELD_U64, offsetof(struct statistics, nnz), STATISTICS_NNZ},
    {"sparsity_ratio", FIELD_F64, offsetof(struct statistics, sparsity_ratio), 1 << 1},
    {"value_min", FIELD_F64, offsetof(struct statistics, min), 1 << 2},
    {"value_max", FIELD_F64, offsetof(struct statistics, max), 1 << 2},
    {"value_abs_max", FIELD_F64, offsetof(struct statistics, abs_max), 1 << 2},
    {"value_mean", FIELD_F64, offsetof(struct statistics, mean), 1 << 3},
    {"value_stddev", FIELD_F64, offsetof(struct statistics, stddev), 1 << 3},
    {"nm_n", FIELD_U8, offsetof(struct statistics, nm_n), 1 << 4},
    {"nm_m", FIELD_U8, offsetof(struct statistics, nm_m), 1 << 4},
    {"has_nan", FIELD_BOOL, offsetof(struct statistics, has_nan), 1 << 5},
    {"has_inf", FIELD_BOOL, offsetof(struct statistics, has_inf), 1 << 5},
};

void handle_fields(struct fields *f, struct handle *handle)
{
    field_or(f, "alignment", FIELD_U32, &handle->alignment, MIN_ALIGNMENT);
    field_choice_or_first(f, "device", devices, &handle->device);
    field_choice_or_first(f, "sync_mode", sync_modes, &handle->sync_mode);
    field_choice_or_first(f, "memory_class", memory_classes, &handle->memory_class);
    f->reserved(f, 1);
}

void shard_fields(struct fields *f, struct descriptor *d)
{
    field_list(f, "parent_shape", FIELD_DIMENSION, d->parent_shape, d->rank);
    field_list(f, "shard_offset", FIELD_U64, d->shard_offset, d->rank);
}

static uint32_t packing_factor_of(uint32_t bit_width)
{
    return bit_width && bit_width < 8 ? 8 / bit_width : 1;
}

void extension_type_fields(struct fields *f, struct extension_type *type)
{
    field(f, "bit_width", FIELD_U32, &type->bit_width);
    field_or(f, "packing_factor", FIELD_U8, &type->packing_factor,
             packing_factor_of(type->bit_width));
    field_or(f, "is_float", FIELD_BOOL, &type->is_float, 0);
    field_or(f, "is_signed", FIELD_BOOL, &type->is_signed, 0);
    field_or(f, "sign_bits", FIELD_U8, &type->sign_bits, 0);
    field_or(f, "exponent_bits", FIELD_U8, &type->exponent_bits, 0);
    field_or(f, "mantissa_bits", FIELD_U8, &type->mantissa_bits, 0);
    f->reserved(f, 2);
    field_or(f, "exponent_bias", FIELD_U32, &type->exponent_bias, 0);
    field_or(f, "has_nan", FIELD_BOOL, &type->has_nan, 0);
    field_or(f, "has_inf", FIELD_BOOL, &type->has_inf, 0);
    f->reserved(f, 2);
}

void member_role_field(struct fields *f, struct descriptor *d)
{
    field_choice(f, "member_role", member_roles, &d->member_role);
}

static int handle_validate(const struct handle *handle, struct error *err)
{
    uint8_t device = handle->device;
    uint8_t class = handle->memory_class;
    REQUIRE(is_power_of_two(handle->alignment), err, "alignment %u is not a power of two",
            handle->alignment);
    REQUIRE(handle->alignment >= MIN_ALIGNMENT || !handle->size, err, "alignment %u is below 64",
            handle->alignment);
    REQUIRE(label_name(devices, device) || tag_is_private(device), err,
            "device tag 0x%02X is reserved", device);
    REQUIRE(tag_is_private(device)
                ? !class || tag_is_private(class)
                : device < sizeof highest_memory_class && class <= highest_memory_class[device],
            err, "device 0x%02X has no memory class 0x%02X", device, class);
    REQUIRE(label_name(sync_modes, handle->sync_mode), err, "sync mode 0x%02X is reserved",
            handle->sync_mode);
    REQUIRE(device || !handle->sync_mode, err, "a CPU buffer must be producer_synced");
    return 0;
}

int handles_validate(const struct descriptor *d, struct error *err)
{
    for (unsigned i = 0; i < d->buffer_count; i++) {
        const struct handle *handle = &d->buffers[i];
        if (handle_validate(handle, err) != 0)
            return fail_within(err, "buffer %u", i);
        REQUIRE(handle->device == d->buffers[0].device &&
                    handle->memory_class == d->buffers[0].memory_class,
                err, "buffer %u is not on the device and in the memory class of buffer 0", i);
    }
    return 0;
}

static int shard_validate(const struct descriptor *d, struct error *err)
{
    REQUIRE(d->layout != LAYOUT_CSF && d->layout != LAYOUT_BLOCK_PAGED, err,
            "a csf or block_paged tensor cannot be a shard");
    for (uint32_t axis = 0; axis < d->rank; axis++)
        REQUIRE(d->shape[axis] == DYNAMIC_DIMENSION ||
                    range_fits(d->shard_offset[axis], d->shape[axis], d->parent_shape[axis]),
                err, "the shard reaches past its parent_shape on axis %u", axis);
    return 0;
}

static int extension_type_validate(const struct extension_type *type, struct error *err)
{
    REQUIRE(type->bit_width >= 8 || is_power_of_two(type->bit_width), err,
            "an extension type cannot be %u bits wide", type->bit_width);
    REQUIRE(type->packing_factor == packing_factor_of(type->bit_width), err,
            "packing_factor %u does not match bit_width %u", type->packing_factor, type->bit_width);
    REQUIRE(type->sign_bits <= 1, err, "an extension type has at most one sign bit");
    return 0;
}

int sections_validate(const struct descriptor *d, struct error *err)
{
    REQUIRE(tag_is_private(d->type) == !!(d->flags & HAS_EXTENSION_TYPE), err,
            "an extension type section goes with a type tag of 0xF0 to 0xFE, and only with one");
    if (d->flags & HAS_EXTENSION_TYPE)
        TRY(extension_type_validate(&d->extension_type, err));
    if (d->flags & HAS_SHARD)
        TRY(shard_validate(d, err));
    REQUIRE(d->statistics.computed < 1 << 6, err, "the statistics mask has a reserved bit set");
    REQUIRE(label_name(member_roles, d->member_role), err, "member role 0x%02X is reserved",
            d->member_role);
    return 0;
}
