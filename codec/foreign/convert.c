#include "codec/foreign/convert.h"

struct converter {
    struct source source;
    struct slice input;
    size_t width;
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

static int read_swapped(struct source *source, void *out, size_t size, uint64_t offset,
                        struct error *err)
{
    const struct converter *c = (struct converter *)source;
    AUTO_BYTES struct bytes numbers = {0};
    size_t skipped = offset % c->width;
    TRY(source_append(c->input.source, round_up(skipped + size, c->width),
                      c->input.offset + offset - skipped, &numbers, err));
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)out)[i] = numbers.data[(skipped + i) ^ (c->width - 1)];
    return 0;
}

static void converter_close(struct source *source)
{
    source_close(((struct converter *)source)->input.source);
    free(source);
}

static const struct source_ops bool_ops = {.read = read_bools, .close = converter_close};
static const struct source_ops swap_ops = {.read = read_swapped, .close = converter_close};

static int converter_open(const struct source_ops *ops, uint64_t size, struct slice input,
                          size_t width, struct source **out, struct error *err)
{
    struct converter *c;
    NEW(c, 1, err);
    source_init(&c->source, ops, size);
    source_share(input.source);
    c->input = input;
    c->width = width;
    *out = &c->source;
    return 0;
}

int packed_bools_open(struct slice input, struct source **out, struct error *err)
{
    return converter_open(&bool_ops, divide_up(input.size, 8), input, 1, out, err);
}

int swapped_bytes_open(struct slice input, size_t width, struct source **out, struct error *err)
{
    return converter_open(&swap_ops, input.size, input, width, out, err);
}
