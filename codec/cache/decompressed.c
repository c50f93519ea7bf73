#include "codec/cache/decompressed.h"

#include <zstd.h>

#include "codec/base/progress.h"
#include "codec/cache/copy.h"
#include "codec/source/zstd.h"

struct expansion {
    struct inflater *inflater;
    struct progress *progress;
};

static int inflate_piece(void *context, struct span piece, struct error *err)
{
    struct expansion *expansion = context;
    progress_add(expansion->progress, piece.size);
    return inflater_take(expansion->inflater, piece, err);
}

/* Refuses at once if the first frame already admits to being too large. */
static int check_declared_size(struct source *file, const struct filling *filling,
                               struct error *err)
{
    uint8_t header[18];
    size_t size = min_u64(sizeof header, file->size);
    TRY(source_read(file, header, size, 0, err));
    uint64_t declared = ZSTD_getFrameContentSize(header, size);
    return declared >= ZSTD_CONTENTSIZE_ERROR ? 0 : filling_expect(filling, declared, err);
}

static int expand(void *context, struct filling *filling, struct error *err)
{
    struct source *file = context;
    AUTO(inflater_free) struct inflater *inflater = NULL;
    AUTO_PROGRESS struct progress progress = progress_begin("decompressing", file->size);
    struct consumer output = filling_start(filling);
    TRY(check_declared_size(file, filling, err));
    TRY(inflater_new(&output, &inflater, err));
    struct expansion expansion = {inflater, &progress};
    TRY(source_pour(file, file->size, 0,
                    &(struct consumer){.take = inflate_piece, .context = &expansion}, err));
    return inflater_end(inflater, err);
}

int decompress_once(struct source **source, struct span identity, struct span name,
                    const struct cache_options *options, struct error *err)
{
    AUTO_BYTES struct bytes label = {0};
    AUTO_BYTES struct bytes key = {0};
    char path[PATH_MAX];
    if (real_path_of_fd(source_file(*source), path))
        name = span_of(path);
    bytes_printf(&label, "%.*s (decompressed)", SPAN_FORMAT(name));
    bytes_printf(&key, "decompressed %.*s", SPAN_FORMAT(identity));
    TRY(bytes_check(&label, err));
    TRY(bytes_check(&key, err));
    struct copy_setup setup = {options, bytes_span(&key), (char *)label.data, false};
    return copy_open(&setup, producer_over(TAKE(*source), expand), source, err);
}
