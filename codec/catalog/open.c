#include "codec/catalog/open.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>

#include "codec/catalog/container.h"
#include "codec/catalog/live.h"
#include "codec/catalog/sniff.h"
#include "codec/catalog/stream.h"
#include "codec/source/cache.h"
#include "codec/source/file.h"
#include "codec/source/zstd.h"

#define OWN_CACHE_FILE MIB /* A buffer this large has one, and so can be passed through. */

static int read_items(struct catalog *catalog, struct read_rules rules, struct error *err)
{
    AUTO(builder_free) struct builder *builder = NULL;
    enum file_kind kind;
    uint64_t offset = 0;
    TRY(sniff_hurray(catalog->source, &kind, err));
    TRY(builder_new(catalog, rules, &builder, err));
    return kind == FILE_CONTAINER ? container_read(builder, err)
                                  : stream_read(builder, &offset, true, err);
}

static int wrap_in_cache(struct catalog *catalog, size_t block_size, const struct bytes *cuts,
                         const struct open_options *options, struct error *err)
{
    struct cache_setup setup = {
        &options->cache, span_of(catalog->version.text), options->timeout_ms,
        block_size,      LIST_ITEMS(uint64_t, cuts),     LIST_COUNT(uint64_t, cuts)};
    TRY(bytes_check(cuts, err));
    return cache_source_wrap(&catalog->source, &setup, err);
}

int catalog_add_cache(struct catalog *catalog, const struct open_options *options,
                      struct error *err)
{
    AUTO_BYTES struct bytes cuts = {0};
    for (uint32_t index = 0; index < catalog->count; index++) {
        const struct item *item = catalog_item(catalog, index);
        for (unsigned i = 0; i < item->buffer_count; i++) {
            struct extent buffer = item_buffer(item, i);
            uint64_t ends[] = {buffer.offset, buffer.offset + buffer.size};
            if (buffer.size >= OWN_CACHE_FILE)
                LIST_ADD(&cuts, ends);
        }
    }
    return wrap_in_cache(catalog, catalog->source->bulk_size, &cuts, options, err);
}

/* Replaces the catalog's compressed source by its content. */
static int decompress(struct catalog *catalog, const struct open_options *options,
                      struct error *err)
{
    struct seek_table table;
    int result = seek_table_read(catalog->source, &table, err);
    AUTO(free) struct frame *frames = table.frames;
    TRY(result);
    if (!seekable_suits(&table)) {
        catalog->advice = "this zstd file is not seekable, so a decompressed copy is kept in the "
                          "cache; 'hurray pack FILE -o OUT --zstd' writes one that needs none";
        return decompress_once(&catalog->source, span_of(catalog->version.text), &options->cache,
                               err);
    }
    if (catalog->source->fd < 0) /* In small blocks, as each descriptor costs one. */
        TRY(wrap_in_cache(catalog, MIB, &(struct bytes){0}, options, err));
    table.frames = TAKE(frames);
    return seekable_source_wrap(&catalog->source, &table, err);
}

int catalog_read_source(struct catalog *catalog, const struct open_options *options,
                        struct error *err)
{
    enum file_kind kind;
    REQUIRE(catalog->source->size <= MAX_SOURCE_SIZE, err,
            "the source is larger than the limit of 64 PiB");
    TRY(sniff(catalog->source, &kind, err));
    if (kind == FILE_ZSTD) {
        catalog->in_place = false;
        TRY(decompress(catalog, options, err));
        return read_items(catalog, options->rules, err);
    }
    TRY(read_items(catalog, options->rules, err));
    return catalog->source->fd < 0 ? catalog_add_cache(catalog, options, err) : 0;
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

static int read_file_source(struct catalog *catalog, int fd, const struct open_options *options,
                            struct error *err)
{
    TRY(file_source_adopt(fd, options->watch ? FILE_WATCHED : FILE_PINNED, &catalog->source, err));
    return catalog_read_source(catalog, options, err);
}

int catalog_open_fd(int fd, const struct open_options *options, struct catalog **out,
                    struct error *err)
{
    AUTO(close) int owned = fd;
    AUTO(catalog_free) struct catalog *catalog = NULL;
    struct stat status;
    if (fstat(fd, &status) != 0)
        return fail_errno(err, "cannot examine the source");
    REQUIRE(!S_ISDIR(status.st_mode), err,
            "this is a folder, not a Hurray file; 'hurray pack FOLDER -o OUT' makes one from it");
    REQUIRE(S_ISREG(status.st_mode) || S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode), err,
            "this is a device, not a file or a pipe");
    TRY(catalog_new(&catalog, err));
    catalog->modified = S_ISREG(status.st_mode) ? status.st_mtime : time(NULL);

    if (!S_ISREG(status.st_mode)) {
        TRY(live_read_pipe(catalog, take_fd(&owned), options, err));
    } else {
        catalog->in_place = true;
        TRY(file_identity(fd, &catalog->version, err));
        TRY(options->follow ? live_follow_file(catalog, take_fd(&owned), options, err)
                            : read_file_source(catalog, take_fd(&owned), options, err));
    }
    *out = TAKE(catalog);
    return 0;
}

int open_local(const char *path, int *fd, struct error *err)
{
    /* Without O_NONBLOCK, opening a FIFO would wait for its writer. */
    *fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3)
                                 : open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return *fd < 0 ? fail_errno(err, "cannot open") : 0;
}
