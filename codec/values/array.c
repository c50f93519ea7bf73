#include "codec/values/array.h"

#include "codec/base/sort.h"
#include "codec/values/kernels.h"

enum { LONGEST_READ = 1 << 16 }; /* In elements. */

struct array array_of(const struct volume *volume, const struct item *item, unsigned buffer,
                      uint8_t type, uint64_t origin)
{
    return (struct array){volume_source(volume, item->source), item_buffer(item, buffer), origin,
                          dtype_by_tag(type)};
}

struct array array_of_data(const struct volume *volume, const struct item *item,
                           const struct descriptor *d)
{
    return (struct array){volume_source(volume, item->source), item_buffer(item, 0), d->byte_offset,
                          descriptor_type(d)};
}

static void unpack_bits(const uint8_t *packed, size_t bit, size_t count, const struct dtype *type,
                        uint8_t *out)
{
    unsigned mask = (1U << type->bits) - 1;
    unsigned sign = type->kind == KIND_SIGNED ? 1U << (type->bits - 1) : 0;
    for (size_t i = 0; i < count; i++, bit += type->bits) {
        unsigned word = packed[bit / 8];
        if (bit % 8 + type->bits > 8)
            word |= (unsigned)packed[bit / 8 + 1] << 8;
        out[i] = (uint8_t)(((word >> bit % 8 & mask) ^ sign) - sign);
    }
}

int array_read(const struct array *array, int64_t first, size_t count, void *out, struct error *err)
{
    const struct dtype *type = array->type;
    int128 first_bit = (int128)array->origin * 8 + (int128)first * type->bits;
    int128 end_bit = first_bit + (int128)count * type->bits;
    REQUIRE(first_bit >= 0 && end_bit <= (int128)array->buffer.size * 8, err,
            "an element lies outside its buffer (%" PRIu64 " bytes at %" PRIu64 ")",
            array->buffer.size, array->buffer.offset);
    uint64_t start = (uint64_t)first_bit / 8;
    size_t size = divide_up((uint64_t)end_bit, 8) - start;
    if (type->bits >= 8)
        return source_read(array->source, out, size, array->buffer.offset + start, err);

    AUTO_BYTES struct bytes packed = {0};
    TRY(source_append(array->source, size, array->buffer.offset + start, &packed, err));
    size_t bit = (uint64_t)first_bit % 8;
    size_t fast = type->bits == 4 && bit == 0 ? count / 2 * 2 : 0;
    kernels_best()->unpack_nibbles(packed.data, fast / 2, type->kind == KIND_SIGNED, out);
    unpack_bits(packed.data, bit + fast * 4, count - fast, type, (uint8_t *)out + fast);
    return 0;
}

static int gather_dense(const struct array *array, const int64_t *positions, size_t count,
                        int64_t lowest, size_t span, void *out, struct error *err)
{
    size_t width = dtype_width(array->type);
    AUTO(free) uint8_t *all = NULL;
    NEW_RAW(all, span * width, err);
    TRY(array_read(array, lowest, span, all, err));
    for (size_t i = 0; i < count; i++)
        if (positions[i] != ABSENT)
            element_copy(out, i, all, (size_t)(positions[i] - lowest), width);
    return 0;
}

static int gather_scattered(const struct array *array, const int64_t *positions, size_t count,
                            int64_t lowest, void *out, struct error *err)
{
    size_t width = dtype_width(array->type);
    size_t wanted = 0;
    AUTO(free) struct pair *order = NULL;
    AUTO(free) uint8_t *run = NULL;
    NEW_RAW(order, count, err);
    NEW_RAW(run, LONGEST_READ * width, err);
    for (size_t i = 0; i < count; i++)
        if (positions[i] != ABSENT)
            order[wanted++] = (struct pair){(uint64_t)positions[i] - (uint64_t)lowest, i};
    sort_pairs(order, wanted);

    for (size_t i = 0; i < wanted;) {
        uint64_t start = order[i].key;
        size_t end = i + 1;
        while (end < wanted && order[end].key - order[end - 1].key <= NEAR_ELEMENTS &&
               order[end].key - start < LONGEST_READ)
            end++;
        TRY(array_read(array, (int64_t)((uint64_t)lowest + start), order[end - 1].key - start + 1,
                       run, err));
        for (; i < end; i++)
            element_copy(out, order[i].value, run, order[i].key - start, width);
    }
    return 0;
}

int array_gather(const struct array *array, const int64_t *positions, size_t count, void *out,
                 struct error *err)
{
    int64_t lowest = INT64_MAX;
    int64_t highest = INT64_MIN;
    size_t present = 0;
    for (size_t i = 0; i < count; i++) {
        if (positions[i] == ABSENT)
            continue;
        lowest = positions[i] < lowest ? positions[i] : lowest;
        highest = positions[i] > highest ? positions[i] : highest;
        present++;
    }
    if (present < count)
        memset(out, 0, count * dtype_width(array->type));
    if (!present)
        return 0;
    uint64_t distance = (uint64_t)highest - (uint64_t)lowest;
    if (distance < 4 * present + NEAR_ELEMENTS)
        return gather_dense(array, positions, count, lowest, distance + 1, out, err);
    return gather_scattered(array, positions, count, lowest, out, err);
}

__attribute__((always_inline)) static inline void turn(void *out, size_t pitch, const void *in,
                                                       const int64_t *positions, size_t columns,
                                                       size_t rows, size_t width)
{
    for (size_t row = 0; row < rows; row++)
        for (size_t i = 0; i < columns; i++)
            element_copy(out, row * pitch + i, in, (size_t)positions[i] + row, width);
}

/* Each usual width gets a loop of its own. */
void elements_turn(void *out, size_t pitch, const void *in, const int64_t *positions,
                   size_t columns, size_t rows, size_t width)
{
    if (width == 1)
        turn(out, pitch, in, positions, columns, rows, 1);
    else if (width == 2)
        turn(out, pitch, in, positions, columns, rows, 2);
    else if (width == 4)
        turn(out, pitch, in, positions, columns, rows, 4);
    else if (width == 8)
        turn(out, pitch, in, positions, columns, rows, 8);
    else
        turn(out, pitch, in, positions, columns, rows, width);
}

int array_number(const struct array *array, uint64_t position, uint64_t *value, struct error *err)
{
    *value = 0;
    return array_read(array, (int64_t)position, 1, value, err);
}

void scan_begin(struct scan *scan, struct array array, uint64_t position)
{
    scan->array = array;
    scan->position = position;
    scan->used = scan->held = 0;
}

int scan_next(struct scan *scan, uint64_t *value, struct error *err)
{
    size_t width = dtype_width(scan->array.type);
    if (scan->used == scan->held) {
        uint64_t length = scan->array.buffer.size / width;
        /* Past the end, ask for one element, and let the read refuse. */
        size_t count = scan->position < length
                           ? min_u64(length - scan->position, sizeof scan->window / width)
                           : 1;
        TRY(interrupt_check(err));
        TRY(array_read(&scan->array, (int64_t)scan->position, count, scan->window, err));
        scan->used = 0;
        scan->held = count * width;
    }
    const uint8_t *element = scan->window + scan->used;
    *value = width == 8 ? load_le(element, 8) : load_le(element, 4);
    scan->used += width;
    scan->position++;
    return 0;
}

int scan_blame(const struct scan *scan, struct error *err)
{
    return fail_within(err, "at byte %" PRIu64,
                       scan->array.buffer.offset +
                           (scan->position - 1) * dtype_width(scan->array.type));
}
