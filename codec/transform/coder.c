#include "codec/transform/coder.h"

#include "codec/values/numbers.h"

enum { WIDEST_ELEMENT = 16 };

/* Packs a byte for each element, the first into the lowest bits. They fill whole bytes. */
static void pack_bits(const uint8_t *codes, size_t count, unsigned bits, uint8_t *out)
{
    if (bits == 4) {
#pragma omp simd
        for (size_t i = 0; i < count / 2; i++)
            out[i] = (uint8_t)((codes[2 * i] & 15) | codes[2 * i + 1] << 4);
        return;
    }
    for (size_t i = 0; i < count; i += 8, out += bits) {
        uint64_t word = 0;
        for (unsigned k = 0; k < 8; k++)
            word |= (uint64_t)(codes[i + k] & ((1U << bits) - 1)) << k * bits;
        store_le(out, word, bits);
    }
}

/* Gives the piece's bytes. Its last granule is filled with zeros. */
static const uint8_t *finish(const struct coder *coder, const struct piece *piece)
{
    size_t whole = round_up(piece->count, coder->granule);
    if (coder->bits >= 8)
        return piece->out;
    memset(piece->out + piece->count, 0, whole - piece->count);
    pack_bits(piece->out, whole, coder->bits, piece->raw);
    return piece->raw;
}

int coder_read(struct source *source, void *out, size_t size, uint64_t offset, struct error *err)
{
    struct coder *coder = (struct coder *)source;
    size_t granule_size = coder->granule / coder->per_code * coder->bits / 8;
    size_t room = min_u64(CODER_PIECE, round_up(coder->count, coder->granule));
    AUTO(free) uint8_t *memory = NULL;
    NEW_RAW(memory, room * (2 * (size_t)WIDEST_ELEMENT + sizeof(float)), err);
    struct piece piece = {.raw = memory,
                          .out = memory + room * WIDEST_ELEMENT,
                          .floats = (void *)(memory + 2 * room * WIDEST_ELEMENT)};
    for (size_t done = 0, taken; done < size; done += taken) {
        size_t skipped = (offset + done) % granule_size;
        size_t granules = skipped ? 1 : divide_up(size - done, granule_size);
        granules = min_u64(granules, room / coder->granule);
        piece.first = (offset + done) / granule_size * coder->granule;
        piece.count = min_u64(granules * coder->granule, coder->count - piece.first);
        piece.is_repeated = skipped;
        TRY(interrupt_check(err));
        if (coder->compute(coder, &piece, err) != 0)
            return volume_blame(coder->input.volume, coder->input.item, err);
        taken = min_u64(size - done, granules * granule_size - skipped);
        memcpy((uint8_t *)out + done, finish(coder, &piece) + skipped, taken);
    }
    return 0;
}

int coder_read_floats(const struct coder *coder, const struct piece *piece,
                      const int64_t *positions, struct error *err)
{
    const struct input *input = &coder->input;
    void *raw = input->type->tag == DTYPE_FLOAT32 ? piece->floats : piece->raw;
    TRY(positions ? array_gather(&input->array, positions, piece->count, raw, err)
                  : array_read(&input->array, (int64_t)piece->first, piece->count, raw, err));
    if (raw != piece->floats)
        convert_floats(input->type, raw, piece->count, dtype_by_tag(DTYPE_FLOAT32), piece->floats);
    return 0;
}

double coder_value(const struct coder *coder, const struct piece *piece, size_t at)
{
    return coder->input.type->tag == DTYPE_FLOAT64 ? ((const double *)piece->raw)[at]
                                                   : (double)piece->floats[at];
}
