#include "codec/readers/live.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/inotify.h>

#include "codec/cache/room.h"
#include "codec/readers/stream.h"
#include "codec/readers/table.h"
#include "codec/source/file.h"
#include "codec/source/growing.h"
#include "codec/source/zstd.h"

#define PIECE MIB
#define FIRST_LOOK_MS 250 /* How long opening waits to see whether the bytes are Hurray at all. */
#define RECHECK_MS 250    /* A network filesystem tells inotify nothing. */

struct live {
    struct feed feed;
    struct volume *volume;
    struct builder *builder;
    int input; /* The pipe, or an inotify descriptor. */
    uint64_t limit;
    uint64_t parsed;
    const struct file_reader *reader; /* NULL until enough bytes have come. */
    int (*pump)(struct live *, struct error *);

    pthread_t thread;
    bool started;
    atomic_bool closing;
    struct error outcome; /* Valid once the volume has stopped growing. */
};

/* Adds the items that the bytes so far complete. */
static int advance(struct live *live, bool final, struct error *err)
{
    struct source *source = live->volume->source;
    if (!live->reader && source->size < RECOGNITION_SIZE && !final)
        return 0;
    if (!live->reader)
        TRY(reader_of_source(source, &live->reader, err));
    if (live->reader == &stream_reader)
        return stream_read(live->builder, &live->parsed, final, err);
    return final ? reader_run(live->reader, live->builder, span_of(""), err) : 0;
}

static int spool(void *context, struct span piece, struct error *err)
{
    struct live *live = context;
    struct source *source = live->volume->source;
    struct span fitting = span_at(piece.data, min_u64(piece.size, live->limit - source->size));
    uint64_t wanted = source->size + piece.size;
    if (write_at(source_file(source), fitting, source->size, err) != 0)
        return fail_within(err, "the spool in cache_dir");
    source->size += fitting.size;
    TRY(advance(live, false, err));
    return cache_check_limit(wanted, live->limit, err);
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
    TRY(growing_source_catch_up(live->volume->source, err));
    TRY(advance(live, false, err));
    REQUIRE(!live->reader || live->reader == &stream_reader, err,
            "this is no stream, and so cannot be followed; mount it without 'follow'");
    return 0;
}

static int pump_file(struct live *live, struct error *err)
{
    for (;;) {
        uint8_t events[4096];
        if (wait_fd(live->input, POLLIN, clock_ms() + RECHECK_MS, err) != 0 &&
            err->code != ETIMEDOUT)
            return -1;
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
    close_at_exit(&live->input); /* So that the producer learns of it. */
    live->input = -1;
    live->volume->growing = false;
}

static void *run_in_background(void *argument)
{
    struct live *live = argument;
    interrupt_set(interrupt_on_flag(&live->closing));
    run(live);
    return NULL;
}

static int live_describe(struct feed *feed, json_t *status, struct error *err)
{
    struct live *live = (struct live *)feed;
    bool open = live->volume->growing;
    int code = open ? 0 : live->outcome.code;
    bool full = code == ENOSPC || code == EDQUOT || code == EFBIG;
    const char *state = open ? "open" : full ? "out_of_space" : code ? "torn" : "ended";
    return json_put(status, "stream",
                    json_pack("{ss so ss*}", "state", state, "bytes",
                              json_from_u64(live->volume->source->size), "error",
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
static int live_new(struct volume *volume, struct read_rules rules, struct live **out,
                    struct error *err)
{
    NEW(*out, 1, err);
    **out = (struct live){
        .feed = {.describe = live_describe, .close = live_close}, .volume = volume, .input = -1};
    volume->feed = &(*out)->feed;
    volume->growing = true;
    volume->format_name = stream_reader.name;
    return builder_new(volume, rules, &(*out)->builder, err);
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
    struct live *live;
    int spool_fd;
    TRY(live_new(volume, options->rules, &live, err));
    live->input = take_fd(&input);
    live->pump = pump_pipe;
    fcntl(live->input, F_SETPIPE_SZ, (int)PIECE);
    TRY(cache_open_spool(&options->cache, &spool_fd, &live->limit, err));
    TRY(file_source_adopt(spool_fd, FILE_PRIVATE, &volume->source, err));

    if (!options->live) {
        run(live);
    } else {
        TRY(start(live, err));
        for (uint64_t until = clock_ms() + FIRST_LOOK_MS;
             volume->growing && !volume->count && clock_ms() < until;)
            TRY(wait_ms(2, err));
        if (volume->growing || volume->count)
            return 0;
    }
    *err = live->outcome;
    return err->code ? -1 : 0;
}

int live_follow_file(struct volume *volume, int fd, const struct open_options *options,
                     struct error *err)
{
    struct live *live;
    TRY(growing_source_adopt(fd, &volume->source, err));
    TRY(live_new(volume, options->rules, &live, err));

    live->pump = pump_file;
    live->input = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    inotify_add_watch(live->input, path_of_fd(fd).text, IN_MODIFY);
    TRY(catch_up(live, err));
    return start(live, err);
}
