#include "codec/volume/open.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>

#include "codec/source/cache.h"
#include "codec/source/file.h"
#include "codec/source/zstd.h"
#include "codec/volume/container.h"
#include "codec/volume/live.h"
#include "codec/volume/sniff.h"
#include "codec/volume/stream.h"

#define OWN_CACHE_FILE MIB /* A buffer this large has one, and so can be passed through. */

static int read_items(struct volume *volume, struct read_rules rules, struct error *err)
{
    AUTO(builder_free) struct builder *builder = NULL;
    enum file_kind kind;
    uint64_t offset = 0;
    TRY(sniff_hurray(volume->source, &kind, err));
    TRY(builder_new(volume, rules, &builder, err));
    return kind == FILE_CONTAINER ? container_read(builder, err)
                                  : stream_read(builder, &offset, true, err);
}

static int wrap_in_cache(struct volume *volume, size_t block_size, const struct bytes *cuts,
                         const struct open_options *options, struct error *err)
{
    struct cache_setup setup = {
        &options->cache, span_of(volume->version.text), options->timeout_ms,
        block_size,      LIST_ITEMS(uint64_t, cuts),    LIST_COUNT(uint64_t, cuts)};
    TRY(bytes_check(cuts, err));
    return cache_source_wrap(&volume->source, &setup, err);
}

int volume_add_cache(struct volume *volume, const struct open_options *options, struct error *err)
{
    AUTO_BYTES struct bytes cuts = {0};
    for (uint32_t index = 0; index < volume->count; index++) {
        const struct item *item = volume_item(volume, index);
        for (unsigned i = 0; i < item->buffer_count; i++) {
            struct extent buffer = item_buffer(item, i);
            uint64_t ends[] = {buffer.offset, buffer.offset + buffer.size};
            if (buffer.size >= OWN_CACHE_FILE)
                LIST_ADD(&cuts, ends);
        }
    }
    return wrap_in_cache(volume, volume->source->bulk_size, &cuts, options, err);
}

/* Replaces the volume's compressed source by its content. */
static int decompress(struct volume *volume, const struct open_options *options, struct error *err)
{
    struct seek_table table;
    int result = seek_table_read(volume->source, &table, err);
    AUTO(free) struct frame *frames = table.frames;
    TRY(result);
    if (!seekable_suits(&table)) {
        volume->advice = "this zstd file is not seekable, so a decompressed copy is kept in the "
                         "cache; 'hurray pack FILE -o OUT --zstd' writes one that needs none";
        return decompress_once(&volume->source, span_of(volume->version.text), &options->cache,
                               err);
    }
    if (volume->source->fd < 0) /* In small blocks, as each descriptor costs one. */
        TRY(wrap_in_cache(volume, MIB, &(struct bytes){0}, options, err));
    table.frames = TAKE(frames);
    return seekable_source_wrap(&volume->source, &table, err);
}

int volume_read_source(struct volume *volume, const struct open_options *options, struct error *err)
{
    enum file_kind kind;
    REQUIRE(volume->source->size <= MAX_SOURCE_SIZE, err,
            "the source is larger than the limit of 64 PiB");
    TRY(sniff(volume->source, &kind, err));
    if (kind == FILE_ZSTD) {
        volume->in_place = false;
        TRY(decompress(volume, options, err));
        return read_items(volume, options->rules, err);
    }
    TRY(read_items(volume, options->rules, err));
    return volume->source->fd < 0 ? volume_add_cache(volume, options, err) : 0;
}

int file_identity(int fd, struct short_text *out, struct error *err)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return fail_errno(err, "cannot examine the source");
    /* Not the device number, which can change from one boot to the next. */
    int64_t facts[] = {(int64_t)status.st_ino, status.st_size,        status.st_mtim.tv_sec,
                       status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
    return fingerprint(span_at(facts, sizeof facts), out, err);
}

static int read_file_source(struct volume *volume, int fd, const struct open_options *options,
                            struct error *err)
{
    TRY(file_source_adopt(fd, options->watch ? FILE_WATCHED : FILE_PINNED, &volume->source, err));
    return volume_read_source(volume, options, err);
}

int volume_open_fd(int fd, const struct open_options *options, struct volume **out,
                   struct error *err)
{
    AUTO(close) int owned = fd;
    AUTO(volume_free) struct volume *volume = NULL;
    struct stat status;
    if (fstat(fd, &status) != 0)
        return fail_errno(err, "cannot examine the source");
    REQUIRE(!S_ISDIR(status.st_mode), err,
            "this is a folder, not a Hurray file; 'hurray pack FOLDER -o OUT' makes one from it");
    REQUIRE(S_ISREG(status.st_mode) || S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode), err,
            "this is a device, not a file or a pipe");
    TRY(volume_new(&volume, err));
    volume->modified = S_ISREG(status.st_mode) ? status.st_mtime : time(NULL);

    if (!S_ISREG(status.st_mode)) {
        TRY(live_read_pipe(volume, take_fd(&owned), options, err));
    } else {
        volume->in_place = true;
        TRY(file_identity(fd, &volume->version, err));
        TRY(options->follow ? live_follow_file(volume, take_fd(&owned), options, err)
                            : read_file_source(volume, take_fd(&owned), options, err));
    }
    *out = TAKE(volume);
    return 0;
}

int open_local(const char *path, int *fd, struct error *err)
{
    /* Without O_NONBLOCK, opening a FIFO would wait for its writer. */
    *fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3)
                                 : open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return *fd < 0 ? fail_errno(err, "cannot open") : 0;
}
