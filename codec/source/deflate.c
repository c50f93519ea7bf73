#include "codec/source/deflate.h"

#include <zlib.h>

#define PIECE (256 * KIB)
#define DAMAGED "its data does not match the zip's checksum"

struct inflation {
    z_stream stream;
    bool has_ended;
    uint8_t in[PIECE], out[PIECE];
};

static void inflation_free(struct inflation *z)
{
    inflateEnd(&z->stream);
    free(z);
}

DEFINE_AUTO(inflation_free)

/* Gives at most `wanted` bytes, and reads little if that is little. */
static int inflate_some(struct inflation *z, struct slice *rest, uint64_t wanted, struct span *out,
                        struct error *err)
{
    TRY(interrupt_check(err));
    if (!z->stream.avail_in && rest->size) {
        size_t size = min_u64(rest->size, min_u64(wanted + KIB, PIECE));
        TRY(source_read(rest->source, z->in, size, rest->offset, err));
        *rest = (struct slice){rest->source, rest->offset + size, rest->size - size};
        z->stream.next_in = z->in;
        z->stream.avail_in = (uInt)size;
    }
    z->stream.next_out = z->out;
    z->stream.avail_out = (uInt)min_u64(wanted, PIECE);
    int result = inflate(&z->stream, Z_NO_FLUSH);
    if (result == Z_MEM_ERROR)
        return fail_memory(err);
    REQUIRE(result == Z_OK || result == Z_STREAM_END, err, "bad deflate data: %s",
            z->stream.msg ? z->stream.msg : "it is cut short");
    z->has_ended = result == Z_STREAM_END;
    *out = span_at(z->out, (size_t)(z->stream.next_out - z->out));
    return 0;
}

int deflated_pour(const struct deflated *data, uint64_t size, const struct consumer *consumer,
                  struct error *err)
{
    AUTO(inflation_free) struct inflation *z = NULL;
    struct slice rest = data->stored;
    uLong crc = 0;
    NEW_RAW(z, 1, err);
    z->stream = (z_stream){0};
    z->has_ended = false;
    if (inflateInit2(&z->stream, -MAX_WBITS) != Z_OK)
        return fail_memory(err);
    for (uint64_t left = size; left;) {
        struct span piece;
        REQUIRE(!z->has_ended, err, "its deflate data is shorter than the zip says");
        TRY(inflate_some(z, &rest, left, &piece, err));
        crc = crc32_z(crc, piece.data, piece.size);
        left -= piece.size;
        TRY(consumer->take(consumer->context, piece, err));
    }
    REQUIRE(size < data->size || crc == data->crc, err, DAMAGED);
    return 0;
}

static int append(void *out, struct span piece, struct error *err)
{
    bytes_put(out, piece);
    return bytes_check(out, err);
}

int deflated_append(const struct deflated *data, uint64_t size, struct bytes *out,
                    struct error *err)
{
    return deflated_pour(data, size, &(struct consumer){.take = append, .context = out}, err);
}

static int add_to_crc(void *context, struct span piece, struct error *err)
{
    uLong *crc = context;
    (void)err;
    *crc = crc32_z(*crc, piece.data, piece.size);
    return 0;
}

int slice_check_crc(struct slice slice, uint32_t crc, struct error *err)
{
    uLong found = 0;
    TRY(source_pour(slice.source, slice.size, slice.offset,
                    &(struct consumer){.take = add_to_crc, .context = &found}, err));
    REQUIRE(found == crc, err, DAMAGED);
    return 0;
}
