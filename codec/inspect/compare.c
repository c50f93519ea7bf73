#include "codec/inspect/compare.h"

#include <math.h>

#include "codec/values/numbers.h"

enum { BLOCK = 1024 }; /* Only the block with the largest gap is searched for its place. */

#define BYTES_AT_ONCE (256 * KIB)

static bool is_larger(long double gap, long double than)
{
    return gap > than || (isnan(gap) && !isnan(than));
}

static bool is_nan(struct number z)
{
    return isnan(z.real) || isnan(z.imaginary);
}

static long double magnitude(long double real, long double imaginary)
{
    return imaginary == 0 ? fabsl(real) : sqrtl(real * real + imaginary * imaginary);
}

/* 0 for equal numbers. */
static long double gap_between(struct number a, struct number b)
{
    if (is_nan(a) || is_nan(b))
        return is_nan(a) && is_nan(b) ? 0 : (long double)NAN;
    return magnitude(a.real == b.real ? 0 : a.real - b.real,
                     a.imaginary == b.imaginary ? 0 : a.imaginary - b.imaginary);
}

/* Both leave in `position` a number within the piece. */
static void compare_exactly(const struct elements *a, const struct elements *b,
                            struct tolerance tolerance, struct difference *out)
{
    for (size_t i = 0; i < a->count; i++) {
        struct number y = number_at(b, i);
        long double gap = gap_between(number_at(a, i), y);
        if (gap == 0)
            continue;
        out->beyond += !isfinite(gap) ||
                       gap > (long double)tolerance.absolute +
                                 (long double)tolerance.relative * magnitude(y.real, y.imaginary);
        if (is_larger(gap, out->largest)) {
            out->largest = gap;
            out->position = i;
        }
    }
}

static bool is_half(const struct elements *elements)
{
    return elements->type->kind == KIND_FLOAT && elements->type->bits == 16;
}

/* 16-bit floats are widened only now, so that they stay in the nearest cache. */
static struct elements block_at(const struct elements *all, size_t first, float room[BLOCK])
{
    struct elements block = elements_part(all, first, BLOCK);
    block.count = round_up(block.count, LANES);
    if (!is_half(all))
        return block;
    widen_to_float32(all->type, block.data, block.count, room);
    return (struct elements){dtype_by_tag(DTYPE_FLOAT32), block.count, (uint8_t *)room};
}

static void compare_quickly(const struct elements *a, const struct elements *b,
                            struct tolerance tolerance, struct difference *out)
{
    _Alignas(LANES * sizeof(float)) float rooms[2][BLOCK];
    double largest = 0;
    for (size_t done = 0; done < a->count; done += BLOCK) {
        struct elements x = block_at(a, done, rooms[0]);
        struct elements y = block_at(b, done, rooms[1]);
        struct distance found = lanes_compare(&x, &y, tolerance, largest);
        out->beyond += found.beyond;
        if (is_larger((long double)found.largest, (long double)largest)) {
            largest = found.largest;
            out->position = done;
        }
    }
    out->largest = (long double)largest;
    struct elements left = block_at(a, out->position, rooms[0]);
    struct elements right = block_at(b, out->position, rooms[1]);
    for (size_t i = 0; largest != 0; i++, out->position++) {
        double x = wide_at(&left, i);
        double y = wide_at(&right, i);
        if (isnan(largest) ? !isnan(x) != !isnan(y) : fabs(x - y) == largest)
            break;
    }
}

static bool goes_as_float32(const struct elements *elements)
{
    return is_half(elements) || elements->type->tag == DTYPE_FLOAT32;
}

static int read_piece(const struct comparison *comparison, size_t side, uint64_t first,
                      size_t count, struct elements *out, struct error *err)
{
    const struct specimen *specimen = &comparison->sides[side];
    return comparison->tiling.count
               ? tiling_read(&comparison->tiling, specimen, first / PIECE_ELEMENTS, out, err)
               : specimen_read(specimen, first, count, out, err);
}

static int compare_piece(const void *subject, uint64_t first, size_t count, void *result,
                         struct error *err)
{
    const struct comparison *comparison = subject;
    struct difference *out = result;
    AUTO_ELEMENTS struct elements a = {0};
    AUTO_ELEMENTS struct elements b = {0};
    TRY(read_piece(comparison, 0, first, count, &a, err));
    TRY(read_piece(comparison, 1, first, count, &b, err));
    if (a.type == b.type && memcmp(a.data, b.data, a.count * dtype_width(a.type)) == 0)
        return 0;
    bool are_ready = goes_as_float32(&a) && goes_as_float32(&b);
    if (!are_ready) {
        TRY(elements_widen(&a, false, err));
        TRY(elements_widen(&b, a.type->tag == DTYPE_FLOAT64, err));
        TRY(elements_widen(&a, b.type->tag == DTYPE_FLOAT64, err));
    }
    if (are_ready || (a.type == b.type && elements_are_wide(&a)))
        compare_quickly(&a, &b, comparison->tolerance, out);
    else
        compare_exactly(&a, &b, comparison->tolerance, out);
    out->values[0] = number_at(&a, out->position);
    out->values[1] = number_at(&b, out->position);
    out->position = comparison->tiling.count
                        ? tiling_position(&comparison->tiling, &comparison->sides->logical,
                                          first / PIECE_ELEMENTS, out->position)
                        : specimen_position(comparison->sides, first + out->position);
    return 0;
}

static void join_difference(void *subject, const void *result)
{
    struct comparison *comparison = subject;
    const struct difference *part = result;
    uint64_t beyond = comparison->difference.beyond + part->beyond;
    if (is_larger(part->largest, comparison->difference.largest))
        comparison->difference = *part;
    comparison->difference.beyond = beyond;
    comparison->change = beyond ? CHANGE_VALUES : CHANGE_NONE;
}

static uint64_t measure(const void *subject, uint64_t *size)
{
    const struct comparison *comparison = subject;
    *size = comparison->by_values ? specimen_size(&comparison->sides[0]) : 0;
    if (comparison->tiling.count)
        return comparison->tiling.count * PIECE_ELEMENTS;
    return comparison->by_values ? comparison->sides[0].count : 0;
}

int comparisons_run(struct comparison *all, size_t count, struct progress *progress,
                    struct error *err)
{
    static const struct sweep comparing = {sizeof *all, sizeof all->difference, measure,
                                           compare_piece, join_difference};
    return sweep_run(&comparing, all, count, progress, err);
}

/* The descriptor, less what only says where the buffers were and what someone measured. */
static int append_essence(const struct item *item, struct bytes *out, struct error *err)
{
    struct descriptor d;
    item_decode(item, &d);
    d.flags &= ~(uint32_t)HAS_STATISTICS;
    for (unsigned i = 0; i < d.buffer_count; i++)
        d.buffers[i] = (struct handle){.size = d.buffers[i].size};
    return descriptor_encode(&d, out, err);
}

/* The buffers have one size. */
static int compare_buffer(const struct specimen sides[2], uint32_t member, unsigned buffer,
                          bool *same, struct error *err)
{
    AUTO_BYTES struct bytes both = {0};
    for (uint64_t done = 0, size = 1; *same && size; done += size, both.size = 0) {
        TRY(interrupt_check(err));
        for (const struct specimen *side = sides; side < sides + 2; side++) {
            const struct volume *volume = side->collection->volume;
            struct slice all =
                volume_buffer(volume, volume_item(volume, side->index + member), buffer);
            size = min_u64(all.size - done, BYTES_AT_ONCE);
            if (size && source_append(all.source, size, all.offset + done, &both, err))
                return specimen_blame(side, err);
        }
        *same = !size || memcmp(both.data, both.data + size, size) == 0;
    }
    return 0;
}

/* Whether they are stored alike, with all their members. */
static int compare_stored(const struct specimen sides[2], bool *same, struct error *err)
{
    const struct volume *left = sides[0].collection->volume;
    const struct volume *right = sides[1].collection->volume;
    uint32_t items = volume_item(left, sides[0].index)->end - sides[0].index;
    *same = items == volume_item(right, sides[1].index)->end - sides[1].index;
    for (uint32_t member = 0; *same && member < items; member++) {
        AUTO_BYTES struct bytes a = {0};
        AUTO_BYTES struct bytes b = {0};
        const struct item *item = volume_item(left, sides[0].index + member);
        TRY(append_essence(item, &a, err));
        TRY(append_essence(volume_item(right, sides[1].index + member), &b, err));
        *same = span_equal(bytes_span(&a), bytes_span(&b));
        for (unsigned buffer = 0; *same && buffer < item->buffer_count; buffer++)
            TRY(compare_buffer(sides, member, buffer, same, err));
    }
    return 0;
}

static bool have_one_shape(const struct logical *a, const struct logical *b)
{
    return a->rank == b->rank && memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0;
}

int comparison_begin(struct collection collections[2], struct match match,
                     struct tolerance tolerance, struct comparison *out, struct error *err)
{
    struct specimen *a = &out->sides[0];
    struct specimen *b = &out->sides[1];
    bool same;
    *out = (struct comparison){.tolerance = tolerance};
    for (size_t i = 0; i < 2; i++)
        if (match.sides[i] != NO_TENSOR)
            TRY(specimen_open(&collections[i], match.sides[i], &out->sides[i], err));
    bool have_values = a->logical.type && b->logical.type;
    if (!a->collection || !b->collection) {
        out->change = a->collection ? CHANGE_REMOVED : CHANGE_ADDED;
    } else if (have_values && !have_one_shape(&a->logical, &b->logical)) {
        out->change = CHANGE_SHAPE;
    } else if (!have_values || (specimen_is_vast(a) && specimen_is_vast(b))) {
        TRY(compare_stored(out->sides, &same, err));
        out->change = same ? CHANGE_NONE : have_values ? CHANGE_UNKNOWN : CHANGE_BYTES;
    } else {
        out->by_values = true;
        TRY(specimen_try_columns(a, err));
        TRY(specimen_try_columns(b, err));
        if (a->order != b->order)
            out->tiling = tiling_plan(&a->logical);
    }
    return 0;
}

void comparison_free(struct comparison *comparison)
{
    specimen_free(&comparison->sides[0]);
    specimen_free(&comparison->sides[1]);
}
