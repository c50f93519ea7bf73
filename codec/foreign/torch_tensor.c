#include "codec/foreign/torch_tensor.h"

#include "codec/format/address.h"

#define UTILS "torch._utils"
#define MALFORMED "its shape, strides or storage are not as PyTorch writes them"

enum { MOST_WRAPPERS = 4 };

/* Newer types have no class of storage, and are named by the tensor. */
static const struct {
    const char *storage, *dtype, *ours;
} types[] = {
    {"DoubleStorage", "float64", "float64"},
    {"FloatStorage", "float32", "float32"},
    {"HalfStorage", "float16", "float16"},
    {"BFloat16Storage", "bfloat16", "bfloat16"},
    {"LongStorage", "int64", "int64"},
    {"IntStorage", "int32", "int32"},
    {"ShortStorage", "int16", "int16"},
    {"CharStorage", "int8", "int8"},
    {"ByteStorage", "uint8", "uint8"},
    {"BoolStorage", "bool", "bool"},
    {"ComplexFloatStorage", "complex64", "complex64"},
    {"ComplexDoubleStorage", "complex128", "complex128"},
    {NULL, "uint16", "uint16"},
    {NULL, "uint32", "uint32"},
    {NULL, "uint64", "uint64"},
    {NULL, "float8_e4m3fn", "float8_e4m3"},
    {NULL, "float8_e5m2", "float8_e5m2"},
    {NULL, "float8_e8m0fnu", "float8_e8m0"},
    {NULL, "float8_e4m3fnuz", "float8_e4m3fnuz"},
    {NULL, "float8_e5m2fnuz", "float8_e5m2fnuz"},
};

static const struct {
    const char *function, *what;
} other_tensors[] = {
    {"_rebuild_sparse_tensor", "a sparse tensor; save its to_dense()"},
    {"_rebuild_qtensor", "a quantized tensor; save its dequantize()"},
    {"_rebuild_meta_tensor_no_storage", "a meta tensor, which has no data"},
};

static const struct dtype *type_of(const struct pickled *global)
{
    struct span name = pickled_global(global, "torch");
    if (span_is(pickled_global(global, "torch.storage"), "UntypedStorage"))
        return dtype_by_tag(DTYPE_UINT8);
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (span_is(name, types[i].dtype) || (types[i].storage && span_is(name, types[i].storage)))
            return dtype_by_any_name(span_of(types[i].ours));
    return NULL;
}

struct call {
    struct span function; /* Of torch._utils, or empty. */
    const struct pickled *arguments;
};

/* A parameter wraps its tensor, and a tensor with attributes or of a subclass wraps its call. */
static struct call unwrap(const struct pickled *object)
{
    struct call call = {0};
    for (int i = 0; i < MOST_WRAPPERS && object->kind == PICKLE_CALL && !object->has_state; i++) {
        const struct pickled *arguments = pickled_item(object, 1);
        call = (struct call){pickled_global(pickled_item(object, 0), UTILS), arguments};
        if (pickled_is_call(object, "torch._tensor", "_rebuild_from_type_v2") ||
            pickled_is_call(object, "torch._tensor", "_rebuild_from_type"))
            call = (struct call){pickled_global(pickled_item(arguments, 0), UTILS),
                                 pickled_item(arguments, 2)};
        if (!span_is(call.function, "_rebuild_parameter") &&
            !span_is(call.function, "_rebuild_parameter_with_state"))
            break;
        object = pickled_item(call.arguments, 0);
    }
    return call;
}

static bool take_count(const struct pickled *object, uint64_t *out)
{
    *out = object->kind == PICKLE_INTEGER ? object->bits : UINT64_MAX;
    return *out <= INT64_MAX;
}

static bool take_counts(const struct pickled *tuple, uint32_t rank, uint64_t *out)
{
    if (pickled_is_call(tuple, "torch", "Size"))
        tuple = pickled_item(pickled_item(tuple, 1), 0);
    if (tuple->kind != PICKLE_TUPLE || tuple->count != rank)
        return false;
    for (const struct pickle_item *item = tuple->first; item; item = item->next)
        if (!take_count(item->value, out++))
            return false;
    return true;
}

/* Its bytes run from its first element to its last. */
static int take_view(const struct pickled *arguments, struct torch_tensor *out, struct error *err)
{
    struct foreign_tensor *foreign = &out->foreign;
    size_t width = dtype_width(foreign->type);
    uint64_t first;
    uint64_t reach = 1;
    foreign->rank = pickled_item(arguments, 3)->count;
    REQUIRE(foreign->rank <= MAX_RANK && take_count(pickled_item(arguments, 1), &first) &&
                take_counts(pickled_item(arguments, 2), foreign->rank, foreign->shape) &&
                take_counts(pickled_item(arguments, 3), foreign->rank, (uint64_t *)out->strides),
            err, MALFORMED);
    if (!size_product(foreign->shape, foreign->rank))
        return 0;
    for (uint32_t axis = 0; axis < foreign->rank; axis++)
        reach = size_add(reach, size_mul(foreign->shape[axis] - 1, (uint64_t)out->strides[axis]));
    foreign->offset = size_mul(first, width);
    foreign->size = size_mul(reach, width);
    REQUIRE(range_fits(foreign->offset, foreign->size, out->storage_size), err,
            "it reaches past the end of its storage");
    if (strides_are_dense(LAYOUT_ROW_MAJOR, foreign->shape, foreign->rank, out->strides))
        return 0;
    foreign->column_major =
        strides_are_dense(LAYOUT_COLUMN_MAJOR, foreign->shape, foreign->rank, out->strides);
    foreign->strides = foreign->column_major ? NULL : out->strides;
    return 0;
}

/* A view may owe its storage a conjugation or a negation. Gives false if that is more than a change
 * of sign bits. */
static bool take_signs(const struct pickled *metadata, struct foreign_tensor *out)
{
    const struct dtype *type = out->type;
    if (metadata->kind != PICKLE_DICT)
        return true;
    for (uint32_t i = 0; i < min_u64(metadata->count, 16); i += 2) {
        const struct pickled *key = pickled_item(metadata, i);
        const struct pickled *value = pickled_item(metadata, i + 1);
        bool is_set = value->kind == PICKLE_BOOL && value->bits;
        if (is_set && pickled_is_string(key, "neg"))
            out->negated ^= NEGATED_REAL | NEGATED_IMAGINARY;
        if (is_set && pickled_is_string(key, "conj") && type->kind == KIND_COMPLEX)
            out->negated ^= NEGATED_IMAGINARY;
    }
    return !out->negated || type->kind == KIND_COMPLEX ||
           (type->kind == KIND_FLOAT && type->specials == SPECIALS_IEEE);
}

/* The arguments start with a storage, an offset, a shape and strides. A storage's id is "storage",
 * its class, its key, its device and its number of elements. */
static int take_tensor(const struct pickled *arguments, bool names_type, struct torch_tensor *out,
                       const char **instead, struct error *err)
{
    const struct pickled *storage = pickled_item(arguments, 0);
    const struct pickled *id = pickled_item(storage, 0);
    const struct dtype *stored = type_of(pickled_item(id, 1));
    REQUIRE(storage->kind == PICKLE_PERSISTENT &&
                pickled_is_string(pickled_item(id, 0), "storage") &&
                pickled_item(id, 2)->kind == PICKLE_STRING &&
                take_count(pickled_item(id, 4), &out->storage_size),
            err, MALFORMED);
    out->foreign.type = stored && names_type ? type_of(pickled_item(arguments, 6)) : stored;
    if (!out->foreign.type) {
        *instead = "a tensor of a type that Hurray lacks";
        return 0;
    }
    out->storage = pickled_item(id, 2)->text;
    out->storage_size = size_mul(out->storage_size, dtype_width(stored));
    TRY(take_view(arguments, out, err));
    if (!take_signs(pickled_item(arguments, names_type ? 7 : 6), &out->foreign)) {
        *instead = "a negated view; save its resolve_neg()";
        out->foreign.type = NULL;
    }
    return 0;
}

int torch_tensor_of(const struct pickled *object, struct torch_tensor *out, const char **instead,
                    struct error *err)
{
    struct call call = unwrap(object);
    bool names_type = span_is(call.function, "_rebuild_tensor_v3");
    out->foreign = (struct foreign_tensor){0};
    *instead = NULL;
    if (names_type || span_is(call.function, "_rebuild_tensor_v2") ||
        span_is(call.function, "_rebuild_tensor"))
        return take_tensor(call.arguments, names_type, out, instead, err);
    for (size_t i = 0; i < COUNT_OF(other_tensors); i++)
        if (span_is(call.function, other_tensors[i].function))
            *instead = other_tensors[i].what;
    return 0;
}
