#include "codec/foreign/convert.h"

struct converter {
    struct source source;
    struct slice input;
    struct conversion how;
};

static int read_bools(struct source *source, void *out, size_t size, uint64_t offset,
                      struct error *err)
{
    const struct converter *c = (struct converter *)source;
    AUTO_BYTES struct bytes bools = {0};
    TRY(source_append(c->input.source, min_u64(8 * size, c->input.size - 8 * offset),
                      c->input.offset + 8 * offset, &bools, err));
    memset(out, 0, size);
    for (size_t i = 0; i < bools.size; i++)
        ((uint8_t *)out)[i / 8] |= (uint8_t)((bools.data[i] != 0) << i % 8);
    return 0;
}

static int read_numbers(struct source *source, void *out, size_t size, uint64_t offset,
                        struct error *err)
{
    const struct converter *c = (struct converter *)source;
    AUTO_BYTES struct bytes numbers = {0};
    size_t width = c->how.width;
    size_t skipped = offset % width;
    TRY(source_append(c->input.source, round_up(skipped + size, width),
                      c->input.offset + offset - skipped, &numbers, err));
    size_t swap = c->how.swaps ? width - 1 : 0;
    for (size_t i = 0; i < numbers.size / width; i++)
        if (c->how.negates[(offset / width + i) % 2])
            numbers.data[i * width + ((width - 1) ^ swap)] ^= 0x80;
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)out)[i] = numbers.data[(skipped + i) ^ swap];
    return 0;
}

static int converter_audit(struct source *source, struct extent range, bool *covered,
                           struct error *err)
{
    struct slice input = ((struct converter *)source)->input;
    (void)range;
    return source_audit(input.source, (struct extent){input.offset, input.size}, covered, err);
}

static void converter_close(struct source *source)
{
    source_close(((struct converter *)source)->input.source);
    free(source);
}

static const struct source_ops bool_ops = {
    .read = read_bools, .audit = converter_audit, .close = converter_close};
static const struct source_ops number_ops = {
    .read = read_numbers, .audit = converter_audit, .close = converter_close};

static int converter_open(const struct source_ops *ops, uint64_t size, struct slice input,
                          struct conversion how, struct source **out, struct error *err)
{
    struct converter *c;
    NEW(c, 1, err);
    source_init(&c->source, ops, size);
    source_share(input.source);
    c->input = input;
    c->how = how;
    *out = &c->source;
    return 0;
}

int packed_bools_open(struct slice input, struct source **out, struct error *err)
{
    return converter_open(&bool_ops, divide_up(input.size, 8), input, (struct conversion){0}, out,
                          err);
}

int numbers_converted_open(struct slice input, struct conversion conversion, struct source **out,
                           struct error *err)
{
    return converter_open(&number_ops, input.size, input, conversion, out, err);
}
