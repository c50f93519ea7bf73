#include <fcntl.h>
#include <stdio.h>
#include <zstd.h>

#include "codec/base/output.h"
#include "codec/base/progress.h"
#include "codec/source/file.h"
#include "codec/source/zstd.h"

enum { LONGEST_WINDOW_LOG = 31 }; /* zstd --long=31 */

struct inflater {
    ZSTD_DCtx *decoder;
    struct consumer output;
    bool inside_frame;
    uint8_t buffer[256 * KIB];
};

bool is_zstd(struct span start)
{
    uint64_t magic = start.size >= 4 ? load_le(start.data, 4) : 0;
    return magic == ZSTD_MAGICNUMBER ||
           (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
}

int inflater_new(const struct consumer *output, struct inflater **out, struct error *err)
{
    AUTO(free) struct inflater *inflater = NULL;
    NEW(inflater, 1, err);
    inflater->output = *output;
    inflater->decoder = ZSTD_createDCtx();
    if (!inflater->decoder)
        return fail_memory(err);
    ZSTD_DCtx_setParameter(inflater->decoder, ZSTD_d_windowLogMax, LONGEST_WINDOW_LOG);
    *out = TAKE(inflater);
    return 0;
}

int inflater_take(struct inflater *inflater, struct span piece, struct error *err)
{
    ZSTD_inBuffer in = {piece.data, piece.size, 0};
    for (bool more = piece.size > 0; more;) {
        ZSTD_outBuffer out = {inflater->buffer, sizeof inflater->buffer, 0};
        size_t hint = ZSTD_decompressStream(inflater->decoder, &out, &in);
        REQUIRE(!ZSTD_isError(hint), err, "bad zstd data: %s", ZSTD_getErrorName(hint));
        inflater->inside_frame = hint != 0;
        TRY(inflater->output.take(inflater->output.context, span_at(out.dst, out.pos), err));
        TRY(interrupt_check(err));
        more = in.pos < in.size || (hint && out.pos == out.size);
    }
    return 0;
}

int inflater_end(const struct inflater *inflater, struct error *err)
{
    REQUIRE(!inflater->inside_frame, err, "the zstd data is cut short");
    return 0;
}

void inflater_free(struct inflater *inflater)
{
    if (inflater)
        ZSTD_freeDCtx(inflater->decoder);
    free(inflater);
}

int zstd_peek(struct source *file, void *out, size_t *size, struct error *err)
{
    AUTO(inflater_free) struct inflater *inflater = NULL;
    ZSTD_outBuffer start = {out, *size, 0};
    TRY(inflater_new(&(struct consumer){0}, &inflater, err));
    for (uint64_t offset = 0; start.pos < start.size && offset < file->size;) {
        ZSTD_inBuffer in = {inflater->buffer, min_u64(sizeof inflater->buffer, file->size - offset),
                            0};
        TRY(interrupt_check(err));
        TRY(source_read(file, inflater->buffer, in.size, offset, err));
        while (start.pos < start.size && in.pos < in.size) {
            size_t hint = ZSTD_decompressStream(inflater->decoder, &start, &in);
            REQUIRE(!ZSTD_isError(hint), err, "bad zstd data: %s", ZSTD_getErrorName(hint));
        }
        offset += in.size;
    }
    *size = start.pos;
    return 0;
}

struct expansion {
    struct cache_folder *folder;
    struct inflater *inflater;
    struct progress *progress;
    int fd;
    uint64_t size;
};

static int store_piece(void *context, struct span piece, struct error *err)
{
    struct expansion *expansion = context;
    expansion->size += piece.size;
    TRY(cache_check_limit(expansion->size, expansion->folder->limit, err));
    cache_folder_make_room(expansion->folder, expansion->size);
    return write_all(expansion->fd, piece, err) ? fail_within(err, "%s", expansion->folder->root)
                                                : 0;
}

static int inflate_piece(void *context, struct span piece, struct error *err)
{
    struct expansion *expansion = context;
    progress_add(expansion->progress, piece.size);
    return inflater_take(expansion->inflater, piece, err);
}

/* Refuses at once if the first frame already admits to being too large. */
static int check_declared_size(struct source *file, uint64_t limit, struct error *err)
{
    uint8_t header[18];
    size_t size = min_u64(sizeof header, file->size);
    TRY(source_read(file, header, size, 0, err));
    uint64_t declared = ZSTD_getFrameContentSize(header, size);
    return declared >= ZSTD_CONTENTSIZE_ERROR ? 0 : cache_check_limit(declared, limit, err);
}

static int expand(struct source *file, struct cache_folder *folder, const char *path,
                  struct error *err)
{
    AUTO_OUTPUT struct output output = OUTPUT_NONE;
    AUTO(inflater_free) struct inflater *inflater = NULL;
    AUTO_PROGRESS struct progress progress = progress_begin("decompressing", file->size);
    TRY(check_declared_size(file, folder->limit, err));
    TRY(output_open(&output, path, 0600, err));

    struct expansion expansion = {.folder = folder, .progress = &progress, .fd = output.fd};
    TRY(inflater_new(&(struct consumer){.take = store_piece, .context = &expansion}, &inflater,
                     err));
    expansion.inflater = inflater;
    TRY(source_pour(file, file->size, 0,
                    &(struct consumer){.take = inflate_piece, .context = &expansion}, err));
    TRY(inflater_end(inflater, err));
    return output_commit(&output, true, err);
}

int decompress_once(struct source **source, struct span identity,
                    const struct cache_options *options, struct error *err)
{
    /* The copy never changes and is only ever unlinked, so the folder needs no lock once it is
     * open. */
    AUTO(cache_folder_close) struct cache_folder *folder = NULL;
    char path[PATH_MAX];
    TRY(cache_folder_open(options, identity, &folder, err));
    TRY(path_format(path, err, "%s/decompressed", folder->path));
    if (access(path, F_OK) != 0)
        TRY(expand(*source, folder, path, err));

    struct source *copy;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(err, "%s", path);
    TRY(file_source_adopt(fd, FILE_COPY, &copy, err));
    source_close(*source);
    *source = copy;
    return 0;
}
