#include "codec/transform/runs.h"

#define NEAR (16 * KIB) /* A gap that costs less to read than to skip. */
#define WINDOW (256 * KIB)

struct runs {
    struct source source;
    struct source *whole;
    struct spacing spacing;
};

static uint64_t place_of(const struct spacing *spacing, uint64_t offset)
{
    return spacing->start + offset / spacing->length * spacing->pitch + offset % spacing->length;
}

static int runs_read(struct source *source, void *out, size_t size, uint64_t offset,
                     struct error *err)
{
    const struct runs *runs = (const struct runs *)source;
    const struct spacing *spacing = &runs->spacing;
    uint64_t end = place_of(spacing, offset + size - 1) + 1;
    AUTO_BYTES struct bytes window = {0};
    uint64_t window_start = 0;
    for (size_t done = 0, piece; done < size; done += piece) {
        uint64_t place = place_of(spacing, offset + done);
        piece = min_u64(size - done, spacing->length - (offset + done) % spacing->length);
        if (spacing->pitch > NEAR) {
            TRY(source_read(runs->whole, (uint8_t *)out + done, piece, place, err));
            continue;
        }
        if (!window.data || place + piece > window_start + window.size) {
            window.size = 0;
            window_start = place;
            TRY(interrupt_check(err));
            TRY(source_append(runs->whole, min_u64(WINDOW, end - place), place, &window, err));
        }
        memcpy((uint8_t *)out + done, window.data + (place - window_start), piece);
    }
    return 0;
}

int runs_new(struct source *whole, struct spacing spacing, struct source **out, struct error *err)
{
    static const struct source_ops ops = {.read = runs_read, .close = source_free};
    struct runs *runs;
    NEW(runs, 1, err);
    source_init(&runs->source, &ops, spacing.length * spacing.count);
    runs->whole = whole;
    runs->spacing = spacing;
    *out = &runs->source;
    return 0;
}
