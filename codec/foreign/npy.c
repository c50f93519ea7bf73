#include "codec/foreign/npy.h"

#include "codec/foreign/literal.h"
#include "codec/readers/table.h"

#define MAGIC "\x93NUMPY"
#define MAX_HEADER_SIZE MIB

/* What else NumPy calls each type, on a 64-bit Linux. Hurray's own names are NumPy's too. */
static const struct {
    const char *code, *names;
} other_names[] = {
    {"b1", "? bool_ bool8"},
    {"i1", "b byte"},
    {"u1", "B ubyte"},
    {"i2", "h short"},
    {"u2", "H ushort"},
    {"i4", "i intc"},
    {"u4", "I uintc"},
    {"i8", "l q n p int int_ long longlong intp"},
    {"u8", "L Q N P uint ulong ulonglong uintp"},
    {"f2", "e half"},
    {"f4", "f single"},
    {"f8", "d float float_ double"},
    {"c8", "F csingle"},
    {"c16", "D complex complex_ cdouble"},
};

static struct span code_of(struct span name)
{
    for (size_t i = 0; i < COUNT_OF(other_names); i++)
        for (struct span names = span_of(other_names[i].names); names.size;)
            if (span_equal(span_split(&names, ' '), name))
                return span_of(other_names[i].code);
    return name;
}

static int find_type(struct span name, struct foreign_tensor *tensor, struct error *err)
{
    struct span code = name;
    bool big_endian = span_skip(&code, ">");
    if (!big_endian && !span_skip(&code, "<") && !span_skip(&code, "|"))
        span_skip(&code, "=");
    REQUIRE(!span_is(code, "O") && !span_is(code, "object"), err,
            "an object array holds pickled Python objects, not a tensor; convert it to a numeric "
            "dtype");
    code = code_of(code);
    for (size_t i = 0; (tensor->type = dtype_at(i)); i++) {
        const struct dtype *type = tensor->type;
        bool is_numpys = type->numpy && (type->bits >= 8 || type->kind == KIND_BOOL);
        tensor->big_endian = big_endian && type->bits > 8;
        if (is_numpys && (span_is(code, type->numpy + 1) || span_is(code, type->name)))
            return 0;
    }
    return fail_invalid(err, "Hurray has no element type for the NumPy dtype '%.*s'",
                        SPAN_FORMAT(name));
}

/* Any value may stand in parentheses. */
static size_t open_parentheses(struct span *text)
{
    size_t count = 0;
    while (literal_accept(text, "("))
        count++;
    return count;
}

static bool close_parentheses(struct span *text, size_t count)
{
    while (count && literal_accept(text, ")"))
        count--;
    return !count;
}

static bool take_string(struct span *text, struct bytes *out)
{
    size_t depth = open_parentheses(text);
    return literal_string(text, out) && close_parentheses(text, depth);
}

/* A tuple of a type and an empty shape is that type. */
static int parse_type(struct span *text, struct foreign_tensor *tensor, struct error *err)
{
    AUTO_BYTES struct bytes name = {0};
    size_t depth = open_parentheses(text);
    bool plain = literal_string(text, &name);
    if (depth && literal_accept(text, ","))
        plain &= literal_accept(text, "(") && literal_accept(text, ")");
    literal_accept(text, depth ? "," : "");
    REQUIRE(plain && close_parentheses(text, depth), err,
            "a structured array is not a tensor; save each field as an array of its own");
    TRY(bytes_check(&name, err));
    return find_type(bytes_span(&name), tensor, err);
}

static int parse_shape(struct span *text, struct foreign_tensor *tensor, struct error *err)
{
    size_t depth = open_parentheses(text);
    REQUIRE(depth, err, "the shape is not a tuple");
    for (tensor->rank = 0; !literal_accept(text, ")"); tensor->rank++) {
        uint64_t *size = &tensor->shape[tensor->rank];
        size_t own = open_parentheses(text);
        REQUIRE(tensor->rank < MAX_RANK && literal_number(text, size) && *size <= INT64_MAX &&
                    close_parentheses(text, own),
                err, "the shape is not a tuple of at most 64 sizes");
        while (!tensor->rank && depth > 1 && literal_accept(text, ")"))
            depth--; /* That one was the first size's. */
        literal_accept(text, ",");
    }
    REQUIRE(close_parentheses(text, depth - 1), err, "the shape is not a tuple");
    return 0;
}

static bool parse_order(struct span *text, struct foreign_tensor *tensor)
{
    size_t depth = open_parentheses(text);
    tensor->column_major = literal_accept(text, "True");
    return (tensor->column_major || literal_accept(text, "False")) &&
           close_parentheses(text, depth);
}

static int parse_dict(struct span text, struct foreign_tensor *tensor, const char **instead,
                      struct error *err)
{
    unsigned seen = 0;
    open_parentheses(&text);
    REQUIRE(literal_accept(&text, "{"), err, "the .npy header is not a dict");
    while (!literal_accept(&text, "}")) {
        AUTO_BYTES struct bytes name = {0};
        REQUIRE(take_string(&text, &name) && literal_accept(&text, ":"), err,
                "the .npy header is not a dict");
        TRY(bytes_check(&name, err));
        struct span key = bytes_span(&name);
        if (span_is(key, "descr")) {
            if (parse_type(&text, tensor, err) != 0) {
                *instead = err->code == EBADMSG ? "an array of a type that Hurray lacks" : NULL;
                return -1;
            }
            seen |= 1;
        } else if (span_is(key, "shape")) {
            TRY(parse_shape(&text, tensor, err));
            seen |= 2;
        } else {
            REQUIRE(span_is(key, "fortran_order") && parse_order(&text, tensor), err,
                    "the .npy header has an unexpected entry '%.*s'", SPAN_FORMAT(key));
            seen |= 4;
        }
        literal_accept(&text, ",");
    }
    REQUIRE(seen == 7, err, "the .npy header lacks descr, fortran_order or shape");
    return 0;
}

/* Version 1 counts its header in two bytes, and versions 2 and 3 in four. */
static size_t count_width(struct span header)
{
    return header.data[6] == 1 ? 2 : 4;
}

int npy_measure_header(struct span prefix, uint64_t file_size, uint64_t *size, struct error *err)
{
    REQUIRE(prefix.size >= NPY_PREFIX_SIZE, err, "the .npy file is cut short");
    REQUIRE(prefix.data[6] >= 1 && prefix.data[6] <= 3, err, ".npy version %u is not supported",
            prefix.data[6]);
    *size = 8 + count_width(prefix) + load_le(prefix.data + 8, count_width(prefix));
    REQUIRE(*size <= min_u64(MAX_HEADER_SIZE, file_size), err,
            "the .npy header is cut short, or over the limit of 1 MiB");
    return 0;
}

int npy_parse_header(struct span header, uint64_t file_size, struct foreign_tensor *tensor,
                     const char **instead, struct error *err)
{
    struct cursor text = {header, false};
    cursor_take(&text, 8 + count_width(header));
    TRY(parse_dict(text.rest, tensor, instead, err));
    tensor->size = foreign_size(tensor);
    REQUIRE(tensor->size <= file_size - header.size, err,
            "the .npy file is cut short: it has less data than its shape needs");
    REQUIRE(
        tensor->size == file_size - header.size, err,
        "the .npy file has more data than its shape needs; save each array to a file of its own");
    return 0;
}

static int npy_read(struct builder *builder, struct span name, struct error *err)
{
    struct source *file = builder->volume->source;
    AUTO_BYTES struct bytes header = {0};
    struct foreign_tensor tensor = {0};
    const char *instead;
    TRY(source_append(file, min_u64(NPY_PREFIX_SIZE, file->size), 0, &header, err));
    TRY(npy_measure_header(bytes_span(&header), file->size, &tensor.offset, err));
    header.size = 0;
    TRY(source_append(file, tensor.offset, 0, &header, err));
    TRY(npy_parse_header(bytes_span(&header), file->size, &tensor, &instead, err));
    return foreign_add(builder, name, &tensor, err);
}

static bool is_npy(struct span start)
{
    return span_skip(&start, MAGIC);
}

const struct file_reader npy_reader = {
    .name = "npy",
    .format = FORMAT_FOREIGN,
    .suffixes = {".npy"},
    .is_one_tensor = true,
    .recognise = is_npy,
    .read = npy_read,
};

void npy_write_header(const struct dtype *type, const uint64_t *shape, uint32_t rank,
                      bool column_major, size_t alignment, struct bytes *out)
{
    size_t start = out->size;
    bytes_put(out, span_at(MAGIC "\1\0\0\0", 10));
    bytes_printf(out, "{'descr': '%s', 'fortran_order': %s, 'shape': (", type->numpy,
                 column_major ? "True " : "False");
    for (uint32_t axis = 0; axis < rank; axis++)
        bytes_printf(out, "%s%" PRIu64, axis ? ", " : "", shape[axis]);
    bytes_printf(out, "%s), }", rank == 1 ? "," : "");

    size_t size = round_up(out->size - start + 1, alignment);
    bytes_fill(out, ' ', start + size - 1 - out->size);
    bytes_fill(out, '\n', 1);
    if (!out->failed)
        store_le(out->data + start + 8, size - 10, 2);
}
