#include <zstd.h>

#include "codec/source/zstd.h"

enum { LONGEST_WINDOW_LOG = 31 }; /* zstd --long=31 */
enum { CONTENT_CHECKSUM_FLAG = 1 << 2 };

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

bool zstd_has_checksum(struct span frame)
{
    return frame.size > 4 && load_le(frame.data, 4) == ZSTD_MAGICNUMBER &&
           frame.data[4] & CONTENT_CHECKSUM_FLAG;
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
