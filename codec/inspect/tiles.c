#include "codec/inspect/tiles.h"

#include <assert.h>

enum { TILE_ELEMENTS = 1 << 17, USUAL_ROWS = 1 << 8 }; /* Larger tiles take fewer reads. */

struct tiling tiling_plan(const struct logical *logical)
{
    struct tiling plan = {0};
    for (uint32_t leading = 1; leading < logical->rank; leading++) { /* The squarest is best. */
        uint64_t rows = size_product(logical->shape, leading);
        uint64_t columns = logical->count / rows;
        if (min_u64(rows, columns) > min_u64(plan.lines[0], plan.lines[1]))
            plan = (struct tiling){.leading = leading, .lines = {rows, columns}};
    }
    assert(plan.lines[0] && plan.lines[1]);
    plan.tile[1] = min_u64(plan.lines[1], TILE_ELEMENTS / min_u64(plan.lines[0], USUAL_ROWS));
    plan.tile[0] = min_u64(plan.lines[0], TILE_ELEMENTS / plan.tile[1]);
    assert(plan.tile[0]);
    plan.count = divide_up(plan.lines[0], plan.tile[0]) * divide_up(plan.lines[1], plan.tile[1]);
    return plan;
}

/* The rows, or the columns, that a tile has. */
static struct extent lines_of(const struct tiling *tiling, uint64_t tile, enum order order)
{
    uint64_t across = divide_up(tiling->lines[1], tiling->tile[1]);
    uint64_t first = (order == ORDER_ROWS ? tile / across : tile % across) * tiling->tile[order];
    return (struct extent){first, min_u64(tiling->tile[order], tiling->lines[order] - first)};
}

/* Where a row starts in row-major order, or a column in column-major order. */
static uint64_t line_start(const struct tiling *tiling, const struct logical *logical,
                           enum order order, uint64_t line)
{
    uint32_t axes = order == ORDER_ROWS ? tiling->leading : logical->rank - tiling->leading;
    uint64_t reversed = 0;
    for (uint32_t i = 0; i < axes; i++) {
        uint64_t length = logical->shape[order == ORDER_ROWS ? i : logical->rank - 1 - i];
        reversed = reversed * length + line % length;
        line /= length;
    }
    return reversed * tiling->lines[!order];
}

/* Reads the runs that some lines have in a tile, in order. Runs that touch are one read. */
static int read_runs(const struct tiling *tiling, const struct specimen *specimen,
                     struct extent lines, struct extent run, uint8_t *out, struct error *err)
{
    const struct logical *logical = &specimen->logical;
    for (size_t done = 0, count; done < lines.size; done += count) {
        uint64_t start = line_start(tiling, logical, specimen->order, lines.offset + done);
        for (count = 1; done + count < lines.size; count++)
            if (line_start(tiling, logical, specimen->order, lines.offset + done + count) !=
                start + count * run.size)
                break;
        TRY(specimen_read_into(specimen, start + run.offset, count * run.size,
                               out + done * run.size * dtype_width(logical->type), err));
    }
    return 0;
}

int tiling_read(const struct tiling *tiling, const struct specimen *specimen, uint64_t tile,
                struct elements *out, struct error *err)
{
    const struct dtype *type = specimen->logical.type;
    struct extent rows = lines_of(tiling, tile, ORDER_ROWS);
    struct extent columns = lines_of(tiling, tile, ORDER_COLUMNS);
    AUTO_ELEMENTS struct elements stored = {0};
    TRY(elements_new(type, rows.size * columns.size, out, err));
    if (specimen->order == ORDER_ROWS)
        return read_runs(tiling, specimen, rows, columns, out->data, err);

    TRY(elements_new(type, out->count, &stored, err));
    TRY(read_runs(tiling, specimen, columns, rows, stored.data, err));
    for (size_t done = 0, count; done < columns.size; done += count) {
        int64_t positions[TURNED_COLUMNS];
        count = min_u64(columns.size - done, TURNED_COLUMNS);
        for (size_t i = 0; i < count; i++)
            positions[i] = (int64_t)((done + i) * rows.size);
        elements_turn(out->data + done * dtype_width(type), columns.size, stored.data, positions,
                      count, rows.size, dtype_width(type));
    }
    return 0;
}

uint64_t tiling_position(const struct tiling *tiling, const struct logical *logical, uint64_t tile,
                         size_t number)
{
    struct extent rows = lines_of(tiling, tile, ORDER_ROWS);
    struct extent columns = lines_of(tiling, tile, ORDER_COLUMNS);
    return line_start(tiling, logical, ORDER_ROWS, rows.offset + number / columns.size) +
           columns.offset + number % columns.size;
}
