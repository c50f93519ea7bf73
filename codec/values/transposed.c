/* A tensor that is stored transposed is seen as matrices, one after another, in which the elements
 * of a column lie side by side. A few rows then take a read of every column, so a reader who goes
 * through it in order is given bands. */
#include <assert.h>

#include "codec/values/bands.h"

#define BAND_SIZE (16 * MIB)

enum {
    SMALLEST_MATRIX = 32 * 1024, /* In elements. A smaller one is gathered from a single read. */
    FEWEST_ROWS = 8,
    MOST_ROWS = 16 * 1024, /* That are turned at a time. */
    COLUMN_PADDING = 32,   /* Keeps columns from evicting each other from the processor's cache. */
    MOST_GATHERED = 256 * 1024,
    FEW_ELEMENTS = 16, /* Whoever wants less is only having a look. */
};

struct matrices {
    uint64_t rows, columns; /* Of each. Both are 0 if there are none. */
};

static struct matrices matrices_of(const struct addressing *plan)
{
    const struct descriptor *d = plan->d;
    uint64_t columns = 1;
    for (uint32_t axis = d->rank; axis-- > 0; columns *= d->shape[axis])
        if (plan->strides[axis] == 1 && d->shape[axis] > 1)
            return (struct matrices){d->shape[axis], columns};
    return (struct matrices){0};
}

bool is_transposed(const struct descriptor *d)
{
    struct addressing plan;
    if (d->flags & HAS_QUANTIZATION ||
        (d->layout != LAYOUT_COLUMN_MAJOR && d->layout != LAYOUT_STRIDED))
        return false;
    addressing_plan(d, &plan);
    struct matrices each = matrices_of(&plan);
    return each.columns > 1 && each.rows >= FEWEST_ROWS &&
           each.rows * each.columns > SMALLEST_MATRIX &&
           each.columns * dtype_width(descriptor_type(d)) <= BAND_SIZE / FEWEST_ROWS;
}

/* Reads `rows` elements from each of `count` positions into `room`, and replaces the positions by
 * those that they have there. Columns that lie close together share one read. */
static int read_columns(const struct array *data, int64_t *positions, size_t count, size_t rows,
                        uint8_t *room, struct error *err)
{
    int64_t lowest = positions[0];
    int64_t highest = positions[0];
    for (size_t i = 1; i < count; i++) {
        lowest = positions[i] < lowest ? positions[i] : lowest;
        highest = positions[i] > highest ? positions[i] : highest;
    }
    size_t reach = (size_t)(highest - lowest) + rows;
    bool together = reach <= count * (rows + NEAR_ELEMENTS);
    for (size_t i = 0; i < count; i++) {
        size_t apart = i * (rows + COLUMN_PADDING);
        if (!together)
            TRY(array_read(data, positions[i], rows, room + apart * dtype_width(data->type), err));
        positions[i] = together ? positions[i] - lowest : (int64_t)apart;
    }
    return together ? array_read(data, lowest, reach, room, err) : 0;
}

/* The range lies in one matrix. It is whole rows, though they may start in any column. */
static int turn_rows(const struct tensor *tensor, const struct addressing *plan, uint64_t first,
                     size_t rows, uint8_t *out, struct error *err)
{
    struct array data = tensor_data(tensor);
    size_t width = dtype_width(data.type);
    size_t columns = matrices_of(plan).columns;
    AUTO(free) uint8_t *room = NULL;
    NEW_RAW(room, TURNED_COLUMNS * (rows + NEAR_ELEMENTS) * width, err);
    for (size_t done = 0, count; done < columns; done += count) {
        int64_t positions[TURNED_COLUMNS];
        count = min_u64(columns - done, TURNED_COLUMNS);
        TRY(interrupt_check(err));
        dense_positions(plan, first + done, count, positions);
        TRY(read_columns(&data, positions, count, rows, room, err));
        elements_turn(out + done * width, columns, room, positions, count, rows, width);
    }
    return 0;
}

/* What is too few rows to be worth turning is gathered. */
static int read_range(const struct tensor *tensor, uint64_t first, size_t count, void *out,
                      struct error *err)
{
    size_t width = dtype_width(descriptor_type(&tensor->d));
    struct addressing plan;
    addressing_plan(&tensor->d, &plan);
    struct matrices each = matrices_of(&plan);
    uint64_t size = each.rows * each.columns;
    for (size_t done = 0, piece; done < count; done += piece) {
        uint8_t *to = (uint8_t *)out + done * width;
        piece = min_u64(count - done, size - (first + done) % size);
        size_t rows = min_u64(piece / each.columns, MOST_ROWS);
        if (rows >= FEWEST_ROWS) {
            piece = rows * each.columns;
            TRY(turn_rows(tensor, &plan, first + done, rows, to, err));
        } else {
            piece = min_u64(piece, MOST_GATHERED);
            TRY(tensor_gather(tensor, first + done, piece, to, NULL, err));
        }
    }
    return 0;
}

/* Whoever goes through the tensor, or through some of its columns, enters each band by its first
 * row. Random reads seldom do; and a band that was pushed out is not made again and again. */
static int is_due(struct bands *bands, const struct tensor *tensor, uint64_t first, size_t count,
                  bool *due, struct error *err)
{
    struct addressing plan;
    (void)err;
    addressing_plan(&tensor->d, &plan);
    *due = count >= FEW_ELEMENTS && first % bands->length < matrices_of(&plan).columns;
    return 0;
}

static void free_bands(void *bands)
{
    bands_free(bands);
    free(bands);
}

static int prepare(const struct tensor *tensor, struct prepared *prepared, struct error *err)
{
    static const struct band_ops ops = {read_range, is_due};
    uint64_t length = BAND_SIZE / dtype_width(descriptor_type(&tensor->d));
    struct addressing plan;
    struct bands *bands;
    addressing_plan(&tensor->d, &plan);
    uint64_t columns = matrices_of(&plan).columns;
    assert(columns);
    NEW(bands, 1, err);
    bands_init(bands, &ops, tensor, length - length % columns);
    prepared->state = bands;
    prepared->free_state = free_bands;
    return 0;
}

int transposed_read(const struct tensor *tensor, uint64_t first, size_t count, void *out,
                    struct error *err)
{
    const struct prepared *prepared;
    TRY(tensor_prepare(tensor, prepare, &prepared, err));
    return bands_read(prepared->state, tensor, first, count, out, err);
}
