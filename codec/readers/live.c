#include "codec/readers/live.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/inotify.h>
#include <time.h>

#include "codec/cache/room.h"
#include "codec/readers/stream.h"
#include "codec/readers/table.h"
#include "codec/readers/window.h"
#include "codec/source/file.h"
#include "codec/source/growing.h"
#include "codec/source/zstd.h"

#define PIECE MIB
#define FIRST_LOOK_MS 250 /* How long opening waits to see whether the bytes are Hurray at all. */
#define RECHECK_MS 250    /* A network filesystem tells inotify nothing. */

struct live {
    struct feed feed;
    struct volume *volume;
    struct builder *builder; /* Of that volume or, with a window, of its newest segment. */
    int input;               /* The pipe, or an inotify descriptor. */
    bool is_piped;
    struct cache_options cache;
    uint64_t limit;  /* Of a spool. */
    uint64_t parsed; /* In the builder's source, */
    uint64_t start;  /* which starts here in the stream. */
    _Atomic uint64_t received;
    const struct file_reader *reader; /* NULL until enough bytes have come. */
    int (*pump)(struct live *, struct error *);

    pthread_mutex_t mutex;
    pthread_cond_t arrived;
    uint32_t announced; /* Top-level items. */

    pthread_t thread;
    bool started;
    atomic_bool closing;
    struct error outcome; /* Valid once the volume has stopped growing. */
};

static struct source *source_of(const struct live *live)
{
    return live->builder->volume->source;
}

static int open_spool(struct live *live, struct source **out, struct error *err)
{
    int fd;
    TRY(cache_open_spool(&live->cache, &fd, &live->limit, err));
    return file_source_adopt(fd, FILE_PRIVATE, out, err);
}

/* Shares the source. */
static int begin_segment(struct live *live, struct read_rules rules, struct source *source,
                         struct error *err)
{
    AUTO(volume_close) struct volume *segment = NULL;
    AUTO(builder_free) struct builder *builder = NULL;
    struct window *window = live->feed.window;
    TRY(builder_new_volume(rules, &segment, &builder, err));
    segment->source = source_share(source);
    segment->modified = time(NULL);
    LIST_EACH(const int, origin, &live->volume->origins)
        TRY(volume_add_origin(segment, *origin, err));
    TRY(window_add_segment(window, segment, err));
    builder->top_level = window_state(window).end;
    builder_free(live->builder);
    live->builder = TAKE(builder);
    return 0;
}

/* What has come after the last whole item is read again. From a pipe that is at most one piece,
 * which moves to the new spool. */
static int next_segment(struct live *live, struct error *err)
{
    AUTO(source_close) struct source *next = NULL;
    struct source *source = source_of(live);
    const struct item *last = volume_item(live->builder->volume, live->builder->volume->count - 1);
    uint64_t border = last->data_offset + item_data_size(last);
    live->parsed = border;
    if (!live->is_piped)
        return begin_segment(live, live->builder->rules, source, err);
    TRY(open_spool(live, &next, err));
    struct file_position end = {source_file(next), 0};
    struct consumer spool = consumer_into_file(&end);
    TRY(source_pour(source, source->size - border, border, &spool, err));
    if (ftruncate(source_file(source), (off_t)border) != 0)
        return fail_errno(err, "the spool in cache_dir");
    next->size = end.offset;
    live->parsed = 0;
    live->start += border;
    return begin_segment(live, live->builder->rules, next, err);
}

static int announce(struct live *live, struct error *err)
{
    struct volume *volume = live->builder->volume;
    uint32_t last = volume->count - 1;
    if (live->feed.window && volume->damage)
        TRY(volume_note_damage(live->volume, volume->damage, err));
    if (live->feed.window)
        TRY(window_advance(live->feed.window, err));
    if (!volume->count)
        return 0;
    while (volume_item(volume, last)->parent != VOLUME_ROOT)
        last = volume_item(volume, last)->parent;
    LOCK(&live->mutex);
    if (live->announced <= volume_item(volume, last)->position)
        pthread_cond_broadcast(&live->arrived);
    live->announced = volume_item(volume, last)->position + 1;
    return 0;
}

/* Adds the items that the bytes so far complete. */
static int advance(struct live *live, bool final, struct error *err)
{
    struct source *source = source_of(live);
    if (!live->reader && source->size < RECOGNITION_SIZE && !final)
        return 0;
    if (!live->reader)
        TRY(reader_of_source(source, &live->reader, err));
    if (live->reader != &stream_reader) {
        REQUIRE(!live->feed.window, err, "this is no stream, so 'keep' cannot let its items go");
        live->builder->cache = &live->cache;
        return final ? reader_run(live->reader, live->builder, span_of(""), err) : 0;
    }
    if (stream_read(live->builder, &live->parsed, final, err) != 0)
        return live->start ? fail_within(err, "counting from byte %" PRIu64, live->start) : -1;
    TRY(announce(live, err));
    return live->feed.window && !final && window_wants_segment(live->feed.window)
               ? next_segment(live, err)
               : 0;
}

static int spool(void *context, struct span piece, struct error *err)
{
    struct live *live = context;
    struct source *source = source_of(live);
    struct span fitting = span_at(piece.data, min_u64(piece.size, live->limit - source->size));
    uint64_t wanted = source->size + piece.size;
    uint64_t limit = live->limit;
    if (write_at(source_file(source), fitting, source->size, err) != 0)
        return fail_within(err, "the spool in cache_dir");
    source->size += fitting.size;
    TRY(advance(live, false, err));
    live->received += fitting.size;
    return cache_check_limit(wanted, limit, err);
}

/* Reads at least `least` bytes, unless the pipe ends first. */
static int read_pipe(int fd, uint8_t *buffer, size_t least, size_t *size, struct error *err)
{
    for (*size = 0; *size < least;) {
        TRY(wait_fd(fd, POLLIN, UINT64_MAX, err));
        ssize_t got = read(fd, buffer + *size, PIECE - *size);
        if (got == 0)
            break;
        if (got < 0 && errno != EAGAIN && errno != EINTR)
            return fail_errno(err, "cannot read the pipe");
        *size += got > 0 ? (size_t)got : 0;
    }
    return 0;
}

static int pump_pipe(struct live *live, struct error *err)
{
    AUTO(inflater_free) struct inflater *inflater = NULL;
    AUTO(free) uint8_t *buffer = NULL;
    size_t size;
    NEW_RAW(buffer, PIECE, err);
    TRY(read_pipe(live->input, buffer, 4, &size, err));
    if (is_zstd(span_at(buffer, size)))
        TRY(inflater_new(&(struct consumer){.take = spool, .context = live}, &inflater, err));
    while (size) {
        struct span piece = span_at(buffer, size);
        TRY(inflater ? inflater_take(inflater, piece, err) : spool(live, piece, err));
        TRY(read_pipe(live->input, buffer, 1, &size, err));
    }
    TRY(advance(live, true, err));
    return inflater ? inflater_end(inflater, err) : 0;
}

static int catch_up(struct live *live, struct error *err)
{
    TRY(growing_source_catch_up(source_of(live), err));
    TRY(advance(live, false, err));
    live->received = source_of(live)->size;
    REQUIRE(!live->reader || live->reader == &stream_reader, err,
            "this is no stream, and so cannot be followed; mount it without 'follow'");
    return 0;
}

static int pump_file(struct live *live, struct error *err)
{
    for (;;) {
        uint8_t events[4096];
        TRY(wait_ready(live->input, POLLIN, clock_ms() + RECHECK_MS, &(bool){false}, err));
        while (read(live->input, events, sizeof events) > 0)
            continue;
        TRY(catch_up(live, err));
    }
}

static void run(struct live *live)
{
    struct error ignored;
    if (live->pump(live, &live->outcome) == 0)
        live->outcome.code = 0;
    else if (live->builder->rules.permissive)
        builder_finish(live->builder, &ignored);
    announce(live, &ignored);
    close_at_exit(&live->input); /* So that the producer learns of it. */
    live->input = -1;
    LOCK(&live->mutex);
    live->volume->growing = false;
    pthread_cond_broadcast(&live->arrived);
}

static void *run_in_background(void *argument)
{
    struct live *live = argument;
    interrupt_set(interrupt_on_flag(&live->closing));
    run(live);
    return NULL;
}

static int live_await(struct feed *feed, uint32_t position, struct error *err)
{
    struct live *live = (struct live *)feed;
    LOCK(&live->mutex);
    while (live->announced <= position && live->volume->growing)
        TRY(wait_signal(&live->arrived, &live->mutex, err));
    return 0;
}

static int live_describe(struct feed *feed, json_t *status, struct error *err)
{
    struct live *live = (struct live *)feed;
    bool open = live->volume->growing;
    int code = open ? 0 : live->outcome.code;
    bool full = code == ENOSPC || code == EDQUOT || code == EFBIG;
    const char *state = open ? "open" : full ? "out_of_space" : code ? "torn" : "ended";
    json_t *left = feed->window ? json_from_u64(window_state(feed->window).first) : NULL;
    return json_put(status, "stream",
                    json_pack("{ss so so* ss*}", "state", state, "bytes",
                              json_from_u64(live->received), "items_gone", left, "error",
                              code ? live->outcome.text : NULL),
                    err);
}

static void live_close(struct feed *feed)
{
    struct live *live = (struct live *)feed;
    live->closing = true;
    if (live->started)
        pthread_join(live->thread, NULL);
    builder_free(live->builder);
    close_at_exit(&live->input);
    free(live);
}

/* The volume owns the result from here on. */
static int live_new(struct volume *volume, const struct open_options *options, struct live **out,
                    struct error *err)
{
    NEW(*out, 1, err);
    **out =
        (struct live){.feed = {.await = live_await, .describe = live_describe, .close = live_close},
                      .volume = volume,
                      .input = -1,
                      .cache = options->cache};
    pthread_mutex_init(&(*out)->mutex, NULL);
    pthread_cond_init(&(*out)->arrived, NULL);
    volume->feed = &(*out)->feed;
    volume->growing = true;
    volume->format_name = stream_reader.name;
    return 0;
}

/* Shares the source. */
static int begin_building(struct live *live, const struct open_options *options,
                          struct source *source, struct error *err)
{
    uint64_t limit;
    int scratch;
    if (!options->keep) {
        live->volume->source = source_share(source);
        return builder_new(live->volume, options->rules, &live->builder, err);
    }
    TRY(cache_open_spool(&options->cache, &scratch, &limit, err));
    TRY(window_new(options->keep, scratch, &live->feed.window, err));
    live->volume->source = window_index(live->feed.window);
    if (live->is_piped && options->keep > limit)
        return fail(err, ENOSPC, "keep is more than the cache_size of %s", format_size(limit).text);
    return begin_segment(live, options->rules, source, err);
}

static bool has_items(struct live *live)
{
    LOCK(&live->mutex);
    return live->announced;
}

static int start(struct live *live, struct error *err)
{
    TRY(thread_start(&live->thread, run_in_background, live, err));
    live->started = true;
    return 0;
}

int live_read_pipe(struct volume *volume, int fd, const struct open_options *options,
                   struct error *err)
{
    AUTO(close) int input = fd;
    AUTO(source_close) struct source *first_spool = NULL;
    struct live *live;
    TRY(live_new(volume, options, &live, err));
    live->is_piped = true;
    live->input = take_fd(&input);
    live->pump = pump_pipe;
    fcntl(live->input, F_SETPIPE_SZ, (int)PIECE);
    TRY(open_spool(live, &first_spool, err));
    TRY(begin_building(live, options, first_spool, err));

    if (!options->live) {
        run(live);
    } else {
        TRY(start(live, err));
        for (uint64_t until = clock_ms() + FIRST_LOOK_MS;
             volume->growing && !has_items(live) && clock_ms() < until;)
            TRY(wait_ms(2, err));
        if (volume->growing || has_items(live))
            return 0;
    }
    *err = live->outcome;
    return err->code ? -1 : 0;
}

int live_follow_file(struct volume *volume, int fd, const struct open_options *options,
                     struct error *err)
{
    AUTO(source_close) struct source *file = NULL;
    struct live *live;
    TRY(growing_source_adopt(fd, &file, err));
    TRY(live_new(volume, options, &live, err));
    TRY(begin_building(live, options, file, err));

    live->pump = pump_file;
    live->input = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    inotify_add_watch(live->input, path_of_fd(fd).text, IN_MODIFY);
    TRY(catch_up(live, err));
    return start(live, err);
}
