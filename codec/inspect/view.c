#include "codec/inspect/view.h"

#include <ctype.h>

#include "codec/format/address.h"

enum { NEAR = 16 }; /* Elements this far apart are read with those between them. */

#define FAR ((int64_t)1 << 60) /* Beyond any axis. Larger numbers are cut to it. */
#define OMITTED INT64_MIN

struct term {
    enum { TERM_INDEX, TERM_SLICE, TERM_ELLIPSIS, TERM_NEW_AXIS } kind;
    int64_t start, stop, step;
};

static bool take(struct span *text, const char *token)
{
    while (text->size && isspace(text->data[0]))
        *text = span_at(text->data + 1, text->size - 1);
    return span_skip(text, token);
}

/* Takes nothing if there is no number. */
static int64_t take_number(struct span *text)
{
    struct span rest = *text;
    size_t digits = 0;
    uint64_t value;
    bool negative = take(&rest, "-");
    take(&rest, negative ? "" : "+");
    while (digits < rest.size && isdigit(rest.data[digits]))
        digits++;
    if (!digits)
        return OMITTED;
    if (!parse_number(span_at(rest.data, digits), 10, &value) || value > FAR)
        value = FAR;
    *text = span_at(rest.data + digits, rest.size - digits);
    return negative ? -(int64_t)value : (int64_t)value;
}

static int64_t take_bound(struct span *text)
{
    return take(text, "None") ? OMITTED : take_number(text);
}

static bool take_term(struct span *text, struct term *term)
{
    *term = (struct term){TERM_ELLIPSIS, OMITTED, OMITTED, OMITTED};
    if (take(text, "..."))
        return true;
    bool none = take(text, "None");
    term->start = none ? OMITTED : take_number(text);
    term->kind = take(text, ":") ? TERM_SLICE : none ? TERM_NEW_AXIS : TERM_INDEX;
    if (term->kind != TERM_SLICE)
        return none || term->start != OMITTED;
    term->stop = take_bound(text);
    term->step = take(text, ":") ? take_bound(text) : OMITTED;
    return true;
}

static int take_subscript(struct span *text, struct bytes *terms, struct error *err)
{
    bool valid = take(text, "[");
    for (bool more = true; valid && !take(text, "]"); more = take(text, ",")) {
        struct term term;
        valid = more && take_term(text, &term);
        if (valid)
            LIST_ADD(terms, term);
    }
    if (!valid)
        return fail(err, EINVAL, "a slice is like [0, 2:8, ..., ::-1], but this one %s%.*s%s",
                    text->size ? "goes on with '" : "has no ]", SPAN_FORMAT(*text),
                    text->size ? "'" : "");
    return bytes_check(terms, err);
}

static int add_axis(struct view *view, uint64_t length, int64_t stride, struct error *err)
{
    if (view->rank == MAX_RANK)
        return fail(err, ERANGE, "a slice can have at most %d axes", MAX_RANK);
    view->shape[view->rank] = length;
    view->strides[view->rank++] = stride;
    return 0;
}

/* Going backwards, a slice can stop before the first element, and not start after the last. */
static int64_t clip(int64_t bound, int64_t length, bool backwards)
{
    bound += bound < 0 ? length : 0;
    return bound < 0 ? -backwards : bound >= length ? length - backwards : bound;
}

static int apply_term(struct term term, const struct view *from, uint32_t axis, struct view *to,
                      struct error *err)
{
    int64_t length = (int64_t)min_u64(from->shape[axis], FAR);
    int64_t stride = from->strides[axis];
    if (term.kind == TERM_INDEX) {
        if (term.start < -length || term.start >= length)
            return fail(err, ERANGE,
                        "index %" PRId64 " is out of bounds for axis %u with size %" PRId64,
                        term.start, axis, length);
        to->start += clip(term.start, length, false) * stride;
        return 0;
    }
    if (!term.step)
        return fail(err, EINVAL, "the step of a slice cannot be zero");
    int64_t step = term.step == OMITTED ? 1 : term.step;
    int64_t end = step < 0 ? -FAR - 1 : FAR;
    int64_t start = clip(term.start == OMITTED ? -end - 1 : term.start, length, step < 0);
    int64_t stop = clip(term.stop == OMITTED ? end : term.stop, length, step < 0);
    int64_t distance = step < 0 ? start - stop : stop - start;
    uint64_t count = distance > 0 ? divide_up((uint64_t)distance, (uint64_t)imaxabs(step)) : 0;
    to->start += count ? start * stride : 0;
    return add_axis(to, count, count > 1 ? step * stride : 0, err);
}

static int apply_subscript(const struct bytes *terms, struct view *view, struct error *err)
{
    const struct view from = *view;
    size_t indexed = 0;
    size_t ellipses = 0;
    uint32_t axis = 0;
    LIST_EACH(const struct term, term, terms) {
        indexed += term->kind == TERM_INDEX || term->kind == TERM_SLICE;
        ellipses += term->kind == TERM_ELLIPSIS;
    }
    if (ellipses > 1)
        return fail(err, EINVAL, "a slice can have only one ...");
    if (indexed > from.rank)
        return fail(err, ERANGE, "too many indices: %zu for %u ax%cs", indexed, from.rank,
                    from.rank == 1 ? 'i' : 'e');
    view->rank = 0;
    LIST_EACH(const struct term, term, terms) {
        if (term->kind == TERM_NEW_AXIS)
            TRY(add_axis(view, 1, 0, err));
        else if (term->kind != TERM_ELLIPSIS)
            TRY(apply_term(*term, &from, axis++, view, err));
        for (size_t i = indexed; term->kind == TERM_ELLIPSIS && i < from.rank; i++, axis++)
            TRY(add_axis(view, from.shape[axis], from.strides[axis], err));
    }
    for (; axis < from.rank; axis++)
        TRY(add_axis(view, from.shape[axis], from.strides[axis], err));
    return 0;
}

int view_parse(const struct logical *logical, struct span text, struct view *out, struct error *err)
{
    *out = (struct view){.rank = logical->rank};
    memcpy(out->shape, logical->shape, out->rank * sizeof *out->shape);
    if (logical->count) /* The other axes of an empty tensor may be any size. */
        dense_strides(LAYOUT_ROW_MAJOR, out->shape, out->rank, out->strides);

    while (take(&text, "") && text.size) {
        AUTO_BYTES struct bytes terms = {0};
        TRY(take_subscript(&text, &terms, err));
        TRY(apply_subscript(&terms, out, err));
    }
    return 0;
}

int view_read_row(const struct specimen *specimen, int64_t start, int64_t stride, size_t count,
                  struct elements *out, struct error *err)
{
    size_t width = dtype_width(specimen->logical.type);
    size_t distance = (size_t)imaxabs(stride);
    size_t at_once = distance <= NEAR ? count : 1;
    TRY(elements_new(specimen->logical.type, count, out, err));
    for (size_t done = 0; done < count; done += at_once, start += stride) {
        AUTO_ELEMENTS struct elements run = {0};
        size_t reach = (at_once - 1) * distance;
        TRY(specimen_read(specimen, (uint64_t)start - (stride < 0 ? reach : 0), reach + 1, &run,
                          err));
        for (size_t i = 0; i < at_once; i++)
            element_copy(out->data, done + i, run.data,
                         stride < 0 ? reach - i * distance : i * distance, width);
    }
    return 0;
}
