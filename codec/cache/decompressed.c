#include "codec/cache/decompressed.h"

#include <zstd.h>

#include "codec/base/progress.h"
#include "codec/cache/copy.h"
#include "codec/source/zstd.h"

enum { LONGEST_HEADER = 18 };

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
    uint8_t header[LONGEST_HEADER];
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
    struct consumer input = {.take = inflate_piece, .context = &expansion};
    if (source_pour(file, file->size, 0, &input, err) == 0 && inflater_end(inflater, err) == 0)
        return 0;
    if (err->code == EBADMSG) /* It may have been damaged on its way here. */
        source_forget(file, (struct extent){0, file->size});
    return -1;
}

int decompress_once(struct source **source, struct span identity, struct span name,
                    const struct cache_options *options, struct error *err)
{
    AUTO_BYTES struct bytes label = {0};
    AUTO_BYTES struct bytes key = {0};
    AUTO_BYTES struct bytes start = {0};
    char path[PATH_MAX];
    TRY(source_append(*source, min_u64(LONGEST_HEADER, (*source)->size), 0, &start, err));
    if (real_path_of_fd(source_file(*source), path))
        name = span_of(path);
    bytes_printf(&label, "%.*s (decompressed)", SPAN_FORMAT(name));
    bytes_printf(&key, "decompressed %.*s", SPAN_FORMAT(identity));
    TRY(bytes_check(&label, err));
    TRY(bytes_check(&key, err));
    struct copy_setup setup = {options, bytes_span(&key), (char *)label.data, false,
                               zstd_has_checksum(bytes_span(&start))};
    return copy_open(&setup, producer_over(TAKE(*source), expand), source, err);
}
