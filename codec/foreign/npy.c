#include "codec/foreign/npy.h"

#include <ctype.h>

#define MAGIC "\x93NUMPY"
#define MAX_HEADER_SIZE MIB

/* The header is a Python dict. This reads just the literals that one for a plain array holds. */
static bool accept(struct span *text, const char *token)
{
    while (text->size && isspace(*text->data))
        *text = span_at(text->data + 1, text->size - 1);
    return span_skip(text, token);
}

static bool accept_string(struct span *text, struct span *value)
{
    bool single = accept(text, "'");
    if (!single && !accept(text, "\""))
        return false;
    *value = span_split(text, single ? '\'' : '"');
    return true;
}

static int parse_type(struct span *text, struct foreign_tensor *tensor, struct error *err)
{
    struct span name;
    REQUIRE(accept_string(text, &name), err,
            "a structured array is not a tensor; save each field as an array of its own");
    struct span code = name;
    tensor->big_endian = span_skip(&code, ">");
    if (!tensor->big_endian && !span_skip(&code, "<") && !span_skip(&code, "|"))
        span_skip(&code, "=");
    REQUIRE(!span_is(code, "O"), err,
            "an object array holds pickled Python objects, not a tensor; convert it to a numeric "
            "dtype");
    for (size_t i = 0; (tensor->type = dtype_at(i)); i++)
        if (tensor->type->numpy && span_is(code, tensor->type->numpy + 1))
            return 0;
    return fail_invalid(err, "Hurray has no element type for the NumPy dtype '%.*s'",
                        SPAN_FORMAT(name));
}

static int parse_shape(struct span *text, struct foreign_tensor *tensor, struct error *err)
{
    REQUIRE(accept(text, "("), err, "the shape is not a tuple");
    for (tensor->rank = 0; !accept(text, ")"); tensor->rank++) {
        struct span digits = span_at(text->data, 0);
        while (digits.size < text->size && isdigit(text->data[digits.size]))
            digits.size++;
        REQUIRE(tensor->rank < MAX_RANK && parse_number(digits, 10, &tensor->shape[tensor->rank]) &&
                    tensor->shape[tensor->rank] <= INT64_MAX,
                err, "the shape is not a tuple of at most 64 sizes");
        *text = span_at(text->data + digits.size, text->size - digits.size);
        accept(text, "L"); /* Python 2's long. */
        accept(text, ",");
    }
    return 0;
}

static int parse_dict(struct span text, struct foreign_tensor *tensor, struct error *err)
{
    unsigned seen = 0;
    REQUIRE(accept(&text, "{"), err, "the .npy header is not a dict");
    while (!accept(&text, "}")) {
        struct span key;
        REQUIRE(accept_string(&text, &key) && accept(&text, ":"), err,
                "the .npy header is not a dict");
        if (span_is(key, "descr")) {
            TRY(parse_type(&text, tensor, err));
            seen |= 1;
        } else if (span_is(key, "shape")) {
            TRY(parse_shape(&text, tensor, err));
            seen |= 2;
        } else {
            tensor->column_major = accept(&text, "True");
            REQUIRE(span_is(key, "fortran_order") &&
                        (tensor->column_major || accept(&text, "False")),
                    err, "the .npy header has an unexpected entry '%.*s'", SPAN_FORMAT(key));
            seen |= 4;
        }
        accept(&text, ",");
    }
    REQUIRE(seen == 7, err, "the .npy header lacks descr, fortran_order or shape");
    return 0;
}

int npy_read_header(struct source *file, struct foreign_tensor *tensor, struct error *err)
{
    uint8_t prefix[12];
    AUTO_BYTES struct bytes header = {0};
    REQUIRE(file->size >= sizeof prefix, err, "the .npy file is cut short");
    TRY(source_read(file, prefix, sizeof prefix, 0, err));
    REQUIRE(prefix[6] >= 1 && prefix[6] <= 3, err, ".npy version %u is not supported", prefix[6]);
    size_t width = prefix[6] == 1 ? 2 : 4;
    size_t size = load_le(prefix + 8, width);
    REQUIRE(size <= MAX_HEADER_SIZE && range_fits(8 + width, size, file->size), err,
            "the .npy header is cut short, or over the limit of 1 MiB");
    TRY(source_append(file, size, 8 + width, &header, err));
    TRY(parse_dict(bytes_span(&header), tensor, err));

    tensor->offset = 8 + width + size;
    tensor->size = foreign_size(tensor);
    REQUIRE(tensor->size <= file->size - tensor->offset, err,
            "the .npy file is cut short: it has less data than its shape needs");
    REQUIRE(
        tensor->size == file->size - tensor->offset, err,
        "the .npy file has more data than its shape needs; save each array to a file of its own");
    return 0;
}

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
