#include "codec/inspect/print.h"

#include <math.h>

#include "codec/inspect/notation.h"

enum { THRESHOLD = 1000, EDGE = 3, LINE_WIDTH = 75 }; /* NumPy's defaults. */
enum { MAX_SHOWN = 1 << 19 };                         /* Over the edges of seven long axes. */
enum { ROW_PIECE = 4096 };

struct printer {
    const struct specimen *specimen;
    const struct view *view;
    bool summary;
    struct elements shown;
    size_t done; /* Of those: read at first, and then written. */
    struct notation notation;
    struct bytes word, *out;
    size_t line_start; /* In `out`. */
};

static void printer_free(struct printer *printer)
{
    elements_free(&printer->shown);
    bytes_free(&printer->word);
}

static bool is_cut(const struct printer *printer, uint32_t axis)
{
    return printer->summary && printer->view->shape[axis] > 2 * EDGE;
}

static uint64_t shown_along(const struct printer *printer, uint32_t axis)
{
    return is_cut(printer, axis) ? 2 * EDGE : printer->view->shape[axis];
}

static int read_row(struct printer *printer, int64_t start, int64_t stride, size_t count,
                    struct error *err)
{
    AUTO_ELEMENTS struct elements row = {0};
    TRY(view_read_row(printer->specimen, start, stride, count, &row, err));
    memcpy(elements_part(&printer->shown, printer->done, count).data, row.data,
           count * dtype_width(row.type));
    printer->done += count;
    return 0;
}

static int read_shown(struct printer *printer, uint32_t axis, int64_t start, struct error *err)
{
    const struct view *view = printer->view;
    if (!view->rank)
        return read_row(printer, start, 0, 1, err);
    int64_t stride = view->strides[axis];
    uint64_t length = view->shape[axis];
    uint64_t run = is_cut(printer, axis) ? EDGE : length;
    for (uint64_t done = 0; done < shown_along(printer, axis); done += run) {
        int64_t at = start + (int64_t)(done ? length - run : 0) * stride;
        if (axis + 1 == view->rank)
            TRY(read_row(printer, at, stride, run, err));
        for (uint64_t i = 0; axis + 1 < view->rank && i < run; i++)
            TRY(read_shown(printer, axis + 1, at + (int64_t)i * stride, err));
    }
    return 0;
}

static void new_lines(struct printer *printer, size_t count, size_t indent)
{
    bytes_fill(printer->out, '\n', count);
    printer->line_start = printer->out->size;
    bytes_fill(printer->out, ' ', indent);
}

/* Each line leaves room for all the brackets that may close on it. */
static void put_word(struct printer *printer, struct span word, bool first)
{
    struct bytes *out = printer->out;
    size_t rank = printer->view->rank;
    bytes_fill(out, ' ', !first);
    if (!first && !out->failed && out->size - printer->line_start + word.size + rank > LINE_WIDTH) {
        while (out->data[out->size - 1] == ' ')
            out->size--;
        new_lines(printer, 1, rank);
    }
    bytes_put(out, word);
}

static void put_axis(struct printer *printer, uint32_t axis)
{
    uint32_t inner = printer->view->rank - 1 - axis;
    bool cut = is_cut(printer, axis);
    bytes_fill(printer->out, '[', 1);
    for (uint64_t i = 0; i < shown_along(printer, axis) + cut; i++) {
        if (inner && i)
            new_lines(printer, inner, axis + 1);
        if (cut && i == EDGE) {
            put_word(printer, span_of("..."), inner);
        } else if (inner) {
            put_axis(printer, axis + 1);
        } else {
            printer->word.size = 0;
            notation_element(&printer->notation, number_at(&printer->shown, printer->done++),
                             &printer->word);
            put_word(printer, bytes_span(&printer->word), !i);
        }
    }
    bytes_fill(printer->out, ']', 1);
}

int print_as_numpy(const struct specimen *specimen, const struct view *view, struct bytes *out,
                   struct error *err)
{
    __attribute__((cleanup(printer_free))) struct printer printer = {
        specimen, view, size_product(view->shape, view->rank) > THRESHOLD, .out = out,
        .line_start = out->size};
    uint64_t count = 1;
    for (uint32_t axis = 0; axis < view->rank; axis++)
        count = size_mul(count, shown_along(&printer, axis));
    if (count > MAX_SHOWN)
        return fail(err, EFBIG, "even its edges are %" PRIu64 " values; choose a slice", count);
    TRY(elements_new(specimen->logical.type, count, &printer.shown, err));
    if (count)
        TRY(read_shown(&printer, 0, view->start, err));

    printer.done = 0;
    if (!count) {
        bytes_printf(out, "[]");
    } else if (!view->rank) {
        notation_scalar(printer.shown.type, number_at(&printer.shown, 0), out);
    } else {
        printer.notation = notation_for(&printer.shown);
        put_axis(&printer, 0);
    }
    bytes_fill(out, '\n', 1);
    TRY(bytes_check(&printer.word, err));
    return bytes_check(out, err);
}

static json_t *json_from_real(long double x)
{
    return json_from_double(isnan(x) ? (double)NAN : (double)x);
}

json_t *json_from_number(enum dtype_kind kind, struct number number)
{
    if (kind == KIND_COMPLEX)
        return json_pack("[oo]", json_from_real(number.real), json_from_real(number.imaginary));
    if (kind == KIND_FLOAT)
        return json_from_real(number.real);
    if (kind == KIND_BOOL)
        return json_boolean(number.real != 0);
    return number.real < 0 ? json_integer((json_int_t)number.real)
                           : json_from_u64((uint64_t)number.real);
}

static int put_text(const struct consumer *consumer, const char *text, struct error *err)
{
    return consumer->take(consumer->context, span_of(text), err);
}

/* Without the brackets around them. */
static int put_json_row(const struct specimen *specimen, int64_t start, int64_t stride,
                        size_t count, const struct consumer *consumer, struct error *err)
{
    AUTO_ELEMENTS struct elements row = {0};
    AUTO_BYTES struct bytes text = {0};
    AUTO(json_decref) json_t *values = json_array();
    TRY(view_read_row(specimen, start, stride, count, &row, err));
    for (size_t i = 0; i < count; i++)
        TRY(json_push(values, json_from_number(row.type->kind, number_at(&row, i)), err));
    TRY(json_write(values, false, &text, err));
    return consumer->take(consumer->context, span_at(text.data + 1, text.size - strlen("[]\n")),
                          err);
}

static int put_json_axis(const struct specimen *specimen, const struct view *view, uint32_t axis,
                         int64_t start, const struct consumer *consumer, struct error *err)
{
    bool last = axis + 1 == view->rank;
    int64_t stride = view->strides[axis];
    TRY(interrupt_check(err));
    TRY(put_text(consumer, "[", err));
    for (uint64_t i = 0; i < view->shape[axis]; i += last ? ROW_PIECE : 1) {
        int64_t at = start + (int64_t)i * stride;
        TRY(put_text(consumer, i ? "," : "", err));
        TRY(last ? put_json_row(specimen, at, stride, min_u64(view->shape[axis] - i, ROW_PIECE),
                                consumer, err)
                 : put_json_axis(specimen, view, axis + 1, at, consumer, err));
    }
    return put_text(consumer, "]", err);
}

int print_as_json(const struct specimen *specimen, const struct view *view,
                  const struct consumer *consumer, struct error *err)
{
    uint64_t lists = 1; /* An empty view has lists down to its first empty axis. */
    for (uint32_t axis = 0; axis < view->rank && view->shape[axis]; axis++)
        lists = size_mul(lists, view->shape[axis]);
    if (lists > MAX_SHOWN && !size_product(view->shape, view->rank))
        return put_text(consumer, "[]", err);
    return view->rank ? put_json_axis(specimen, view, 0, view->start, consumer, err)
                      : put_json_row(specimen, view->start, 0, 1, consumer, err);
}
