#include "codec/readers/open.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>

#include "codec/cache/decompressed.h"
#include "codec/readers/live.h"
#include "codec/source/zstd.h"

void opened_free(struct opened *file)
{
    source_close(file->source);
    close_at_exit(&file->origin);
}

/* Not by the device number, which can change from one boot to the next. */
static int version_of(const struct stat *status, struct short_text *out, struct error *err)
{
    int64_t facts[] = {(int64_t)status->st_ino, status->st_size,        status->st_mtim.tv_sec,
                       status->st_mtim.tv_nsec, status->st_ctim.tv_sec, status->st_ctim.tv_nsec};
    return fingerprint(span_at(facts, sizeof facts), out, err);
}

int opened_adopt(int fd, enum file_role role, const struct open_options *options,
                 struct opened *out, struct error *err)
{
    AUTO(close) int owned = fd;
    struct stat status;
    if (options->origins && (out->origin = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return fail_errno(err, "cannot examine the source");
    TRY(file_source_examine(take_fd(&owned), role, options->watch, &status, &out->source, err));
    out->modified = status.st_mtime;
    out->stamp = stamp_of_file(&status);
    return version_of(&status, &out->version, err);
}

int opened_reader(const struct opened *file, const struct file_reader **out, struct error *err)
{
    uint8_t start[RECOGNITION_SIZE];
    size_t size = min_u64(sizeof start, file->source->size);
    TRY(source_read(file->source, start, size, 0, err));
    if (!is_zstd(span_at(start, size)))
        return reader_of_start(span_at(start, size), out, err);
    size = sizeof start;
    TRY(zstd_peek(file->source, start, &size, err));
    return reader_of_start(span_at(start, size), out, err) ? fail_within(err, "the zstd data") : 0;
}

/* Replaces the volume's compressed source by its content. */
static int decompress(struct volume *volume, const struct opened *file, struct span name,
                      const struct open_options *options, struct error *err)
{
    const struct file_reader *reader;
    struct seek_table table;
    /* Nothing else tells whether the file has changed. */
    TRY(volume_add_source(volume, source_share(file->source), &(uint32_t){0}, err));
    int result = seek_table_read(volume->source, &table, err);
    AUTO(free) struct frame *frames = table.frames;
    TRY(result);
    if (!seekable_suits(&table)) {
        TRY(opened_reader(file, &reader, err));
        volume->advice = "this zstd file is not seekable, so a decompressed copy is kept in the "
                         "cache; 'hurray pack FILE -o OUT --zstd' writes one that needs none";
        return decompress_once(&volume->source, span_of(volume->version.text), name,
                               &options->cache, err);
    }
    table.frames = TAKE(frames);
    return seekable_source_wrap(&volume->source, &table, err);
}

int volume_read(const struct opened *file, struct span name, const struct open_options *options,
                struct volume **out, struct error *err)
{
    AUTO(volume_close) struct volume *volume = NULL;
    AUTO(builder_free) struct builder *builder = NULL;
    AUTO_BYTES struct bytes start = {0};
    const struct file_reader *reader;
    REQUIRE(file->source->size <= MAX_SOURCE_SIZE, err,
            "the source is larger than the limit of 64 PiB");
    TRY(builder_new_volume(options->rules, &volume, &builder, err));
    builder->cache = &options->cache;
    volume->source = source_share(file->source);
    volume->modified = file->modified;
    volume->version = file->version;
    volume->stamp = file->stamp;
    volume->advice = file->advice;
    TRY(volume_add_origin(volume, file->origin, err));

    TRY(source_append(file->source, min_u64(RECOGNITION_SIZE, file->source->size), 0, &start, err));
    bool compressed = is_zstd(bytes_span(&start));
    if (compressed)
        TRY(decompress(volume, file, name, options, err));
    TRY(compressed ? reader_of_source(volume->source, &reader, err)
                   : reader_of_start(bytes_span(&start), &reader, err));
    TRY(reader_run(reader, builder, name, err));
    *out = TAKE(volume);
    return 0;
}

/* An unnamed pipe has no mode to go by, and so is no origin. */
static int open_live(int fd, struct span name, const struct stat *status,
                     const struct open_options *options, struct volume **out, struct error *err)
{
    AUTO(close) int owned = fd;
    AUTO(volume_close) struct volume *volume = NULL;
    bool is_file = S_ISREG(status->st_mode);
    TRY(volume_new(&volume, err));
    volume->modified = is_file ? status->st_mtime : time(NULL);
    if (options->origins && (name.size || !S_ISFIFO(status->st_mode)))
        TRY(volume_add_origin(volume, fd, err));
    TRY((is_file ? live_follow_file : live_read_pipe)(volume, take_fd(&owned), options, err));
    *out = TAKE(volume);
    return 0;
}

int volume_open_fd(int fd, struct span name, const struct open_options *options,
                   struct volume **out, struct error *err)
{
    AUTO(close) int owned = fd;
    AUTO_OPENED struct opened file = OPENED_NONE;
    struct stat status;
    if (fstat(fd, &status) != 0)
        return fail_errno(err, "cannot examine the source");
    REQUIRE(S_ISREG(status.st_mode) || S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode), err,
            "this is a device, not a file or a pipe");
    if (!S_ISREG(status.st_mode) || options->follow)
        return open_live(take_fd(&owned), name, &status, options, out, err);
    /* Of the inputs of `pack` there may be more than descriptors. One without a name stays open. */
    bool one_of_many = options->as_one && name.size && status.st_nlink;
    TRY(opened_adopt(take_fd(&owned), one_of_many ? FILE_ONE_OF_MANY : FILE_ORIGINAL, options,
                     &file, err));
    return volume_read(&file, name, options, out, err);
}

int open_local(const char *path, int *fd, struct error *err)
{
    /* Without O_NONBLOCK, opening a FIFO would wait for its writer. */
    *fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3)
                                 : open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return *fd < 0 ? fail_errno(err, "cannot open") : 0;
}
