#include "codec/readers/window.h"

#include <fcntl.h>

#include "codec/base/io.h"
#include "codec/foreign/sidecar.h"

enum { SEGMENTS = 8, MAX_KEPT_ITEMS = 1 << 22 };

#define LAST_POSITION (UINT32_MAX - MAX_ITEMS)
#define INDEX_SLACK (16 * MIB) /* For a reader who lags behind. */

struct segment {
    struct volume *volume;
    uint32_t first; /* Position. */
    uint32_t count; /* Of its volume's items that have been taken in, members too. */
    uint64_t size;
    struct bytes lines; /* uint64_t: for each top-level item, where it starts in the index. */
};

struct window {
    struct source index;
    int index_file;
    _Atomic uint64_t index_floor; /* What lay before it is gone. */
    uint64_t limit;

    pthread_mutex_t mutex;
    struct bytes segments; /* Oldest first. */
    uint32_t first, end;
    uint32_t first_item; /* In the oldest segment. */
    uint64_t size;
};

static int index_read(struct source *source, void *out, size_t size, uint64_t offset,
                      struct error *err)
{
    struct window *window = (struct window *)source;
    TRY(read_at(window->index_file, out, size, offset, err));
    return offset >= window->index_floor
               ? 0
               : fail(err, ESTALE, "a reader of index.jsonl has fallen too far behind");
}

static void segment_free(struct segment *segment)
{
    volume_close(segment->volume);
    bytes_free(&segment->lines);
}

static void window_close(struct source *source)
{
    struct window *window = (struct window *)source;
    LIST_EACH(struct segment, segment, &window->segments)
        segment_free(segment);
    bytes_free(&window->segments);
    close(window->index_file);
    free(window);
}

static const struct source_ops index_ops = {.read = index_read, .close = window_close};

int window_new(uint64_t size, int scratch, struct window **out, struct error *err)
{
    AUTO(close) int owned = scratch;
    NEW(*out, 1, err);
    source_init(&(*out)->index, &index_ops, 0);
    pthread_mutex_init(&(*out)->mutex, NULL);
    (*out)->index_file = take_fd(&owned);
    (*out)->limit = size;
    return 0;
}

struct source *window_index(struct window *window)
{
    return &window->index;
}

static struct segment *oldest(const struct window *window)
{
    return LIST_ITEMS(struct segment, &window->segments);
}

static struct segment *newest(const struct window *window)
{
    return oldest(window) + LIST_COUNT(struct segment, &window->segments) - 1;
}

static uint32_t end_of(const struct segment *segment)
{
    return segment->first + (uint32_t)LIST_COUNT(uint64_t, &segment->lines);
}

int window_add_segment(struct window *window, struct volume *segment, struct error *err)
{
    LOCK(&window->mutex);
    struct segment new = {segment, .first = window->end};
    LIST_ADD(&window->segments, new);
    TRY(bytes_check(&window->segments, err));
    volume_share(segment);
    return 0;
}

bool window_wants_segment(const struct window *window)
{
    const struct segment *segment = newest(window);
    return segment->count && (segment->size >= window->limit / SEGMENTS ||
                              segment->count >= MAX_KEPT_ITEMS / SEGMENTS);
}

/* What a top-level item takes in the stream. */
static uint64_t size_of(const struct volume *volume, uint32_t top)
{
    uint64_t size = 0;
    for (uint32_t index = top; index < volume_item(volume, top)->end; index++)
        size += volume_item(volume, index)->descriptor_size +
                item_data_size(volume_item(volume, index));
    return size;
}

/* The newest item is in the newest segment, so that one never leaves. */
static void drop_oldest_item(struct window *window, struct bytes *leaving)
{
    struct segment *segment = oldest(window);
    window->size -= size_of(segment->volume, window->first_item);
    window->first_item = volume_item(segment->volume, window->first_item)->end;
    if (++window->first < end_of(segment))
        return;
    LIST_ADD(leaving, *segment);
    if (leaving->failed)
        segment_free(segment);
    window->segments.size -= sizeof *segment;
    memmove(segment, segment + 1, window->segments.size);
    window->first_item = 0;
}

static int publish(struct window *window, size_t line_size, struct bytes *leaving,
                   struct error *err)
{
    LOCK(&window->mutex);
    struct segment *segment = newest(window);
    uint64_t line = window->index.size;
    uint64_t size = size_of(segment->volume, segment->count);
    LIST_ADD(&segment->lines, line);
    TRY(bytes_check(&segment->lines, err));
    segment->count = volume_item(segment->volume, segment->count)->end;
    segment->size += size;
    window->size += size;
    window->index.size += line_size;
    window->end++;
    while (window->end - window->first > 1 &&
           (window->size > window->limit || window->end - window->first > MAX_KEPT_ITEMS))
        drop_oldest_item(window, leaving);
    return 0;
}

static int take_item(struct window *window, struct bytes *leaving, struct error *err)
{
    AUTO_BYTES struct bytes lines = {0};
    const struct segment *segment = newest(window);
    REQUIRE(window->end < LAST_POSITION, err, "there are more items than the limit of %u",
            LAST_POSITION);
    for (uint32_t i = segment->count; i < volume_item(segment->volume, segment->count)->end; i++)
        TRY(sidecar_write_line(segment->volume, i, &lines, err));
    if (write_at(window->index_file, bytes_span(&lines), window->index.size, err) != 0)
        return fail_within(err, "the spool in cache_dir");
    return publish(window, lines.size, leaving, err);
}

static void trim_index(struct window *window)
{
    uint64_t start = window_state(window).index_start;
    if (start < window->index_floor + INDEX_SLACK + MIB)
        return;
    window->index_floor = start - INDEX_SLACK;
    fallocate(window->index_file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
              (off_t)window->index_floor);
}

int window_advance(struct window *window, struct error *err)
{
    AUTO_BYTES struct bytes leaving = {0};
    int result = 0;
    while (result == 0 && newest(window)->count < newest(window)->volume->count)
        result = take_item(window, &leaving, err);
    LIST_EACH(struct segment, segment, &leaving)
        segment_free(segment);
    trim_index(window);
    return result;
}

struct window_state window_state(struct window *window)
{
    LOCK(&window->mutex);
    const struct segment *segment = oldest(window);
    return (struct window_state){
        window->first, window->end,
        window->end ? LIST_ITEMS(uint64_t, &segment->lines)[window->first - segment->first] : 0};
}

struct totals window_totals(struct window *window)
{
    struct totals all = {0};
    LOCK(&window->mutex);
    LIST_EACH(const struct segment, segment, &window->segments) {
        struct totals own = volume_totals(
            segment->volume, segment == oldest(window) ? window->first_item : 0, segment->count);
        all = (struct totals){all.tensors + own.tensors, all.composites + own.composites,
                              all.buffers + own.buffers, all.data_size + own.data_size};
    }
    return all;
}

bool window_has_segment(struct window *window, const struct volume *segment)
{
    LOCK(&window->mutex);
    LIST_EACH(const struct segment, own, &window->segments)
        if (own->volume == segment)
            return true;
    return false;
}

struct volume *window_find(struct window *window, uint64_t position, uint32_t *index)
{
    LOCK(&window->mutex);
    position = max_u64(position, window->first);
    LIST_EACH(const struct segment, segment, &window->segments)
        if (position < end_of(segment) &&
            volume_find_position(segment->volume, VOLUME_ROOT, position, index))
            return volume_share(segment->volume);
    return NULL;
}
