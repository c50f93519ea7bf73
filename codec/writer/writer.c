#include "codec/writer/writer.h"

#include "codec/base/output.h"
#include "codec/base/progress.h"
#include "codec/integrity/record.h"
#include "codec/readers/container.h"
#include "codec/volume/fold.h"

struct writer {
    const struct volume *volume;
    struct sink *sink; /* NULL if it only measures. */
    struct progress *progress;
    uint64_t offset;
    uint64_t data_alignment, descriptor_alignment; /* Both 1 in a stream. */
    struct bytes *index;                           /* NULL in a stream. */
    struct sums_draft *sums; /* NULL if there are none, or it only measures. */
    bool sink_failed;
};

static const uint8_t zeros[CONTAINER_MIN_ALIGNMENT];

static int put(struct writer *w, struct span data, struct error *err)
{
    w->offset += data.size;
    w->sink_failed = w->sink && w->sink->write(w->sink, data, err) != 0;
    return w->sink_failed ? -1 : 0;
}

static int pad(struct writer *w, uint64_t alignment, struct error *err)
{
    return put(w, span_at(zeros, round_up(w->offset, alignment) - w->offset), err);
}

static int cut(struct writer *w, struct error *err)
{
    return w->sink && w->sink->cut ? w->sink->cut(w->sink, err) : 0;
}

static int take_data(void *context, struct span piece, struct error *err)
{
    struct writer *w = context;
    progress_add(w->progress, piece.size);
    if (w->sums)
        summer_add(w->sums->summer, piece);
    return put(w, piece, err);
}

static ssize_t take_file(void *context, int fd, uint64_t offset, size_t size)
{
    struct writer *w = context;
    ssize_t copied = w->sink->copy_file ? w->sink->copy_file(w->sink, fd, offset, size) : 0;
    if (copied > 0) {
        w->offset += (uint64_t)copied;
        progress_add(w->progress, (uint64_t)copied);
    }
    return copied;
}

static int put_slice(struct writer *w, struct slice slice, struct error *err)
{
    if (!w->sink) {
        w->offset += slice.size;
        return 0;
    }
    /* Checksums are of the very bytes that are written, so then all must pass through memory. */
    TRY(source_pour(slice.source, slice.size, slice.offset,
                    &(struct consumer){take_data, w->sums ? NULL : take_file, w}, err));
    if (w->sums)
        summer_end_buffer(w->sums->summer);
    return 0;
}

static void add_index_entry(struct bytes *index, const struct item *item,
                            uint64_t descriptor_offset, struct extent data)
{
    struct index_entry entry = {descriptor_offset, item->descriptor_size, data.offset, data.size,
                                0};
    bytes_counted(index, item_name(item), 2);
    bytes_put(index, span_at(&entry, sizeof entry));
}

/* Every buffer is padded in full, the last too, which suits indexed and sequential readers alike. A
 * head has no buffer, and so no such padding. */
static int put_item(struct writer *w, uint32_t index, struct error *err)
{
    const struct item *item = volume_item(w->volume, index);
    uint64_t descriptor_offset = w->offset;
    TRY(interrupt_check(err));
    if (w->sums)
        sums_draft_add_item(w->sums, item);
    TRY(put(w, item_descriptor(item), err));
    TRY(pad(w, item->buffer_count ? w->data_alignment : 1, err));
    struct extent data = {w->offset, 0};
    for (unsigned i = 0; i < item->buffer_count; i++) {
        TRY(cut(w, err));
        if (put_slice(w, volume_buffer(w->volume, item, i), err) != 0)
            return w->sink_failed ? -1 : volume_blame(w->volume, index, err);
        data.size = w->offset - data.offset;
        TRY(pad(w, w->data_alignment, err));
        TRY(cut(w, err));
    }
    if (w->index)
        add_index_entry(w->index, item, descriptor_offset, data);
    return pad(w, w->descriptor_alignment, err);
}

static int put_items(struct writer *w, struct error *err)
{
    for (uint32_t index = 0; index < w->volume->count; index++)
        if (!(volume_item(w->volume, index)->flags & ITEM_FOLDER))
            TRY(put_item(w, index, err));
    return 0;
}

static int put_footer(struct writer *w, struct span header, uint64_t kv_size, size_t gap,
                      struct error *err)
{
    uint64_t index_offset = round_up(w->offset + kv_size, DESCRIPTOR_ALIGNMENT) + gap;
    uint64_t kv_end = w->offset + kv_size;
    TRY(bytes_check(w->index, err));
    REQUIRE(w->index->size <= MAX_INDEX_SIZE, err, "the index would be over the limit of 1 GiB");
    struct container_trailer trailer = {
        .index_offset = index_offset,
        .index_size = w->index->size,
        .kv_offset = kv_size ? w->offset : 0,
        .kv_size = (uint32_t)kv_size,
        .index_crc = crc32c(0, bytes_span(w->index)),
        .magic = DESCRIPTOR_MAGIC,
    };
    if (w->sums)
        TRY(sums_draft_finish(w->sums, (struct framing){header, span_at(&trailer, sizeof trailer)},
                              err));
    TRY(put(w, w->sums ? bytes_span(&w->sums->section) : w->volume->kv, err));
    w->offset = kv_end; /* In measuring, that had no checksums. */
    TRY(put(w, span_at(zeros, index_offset - kv_end), err));
    TRY(put(w, bytes_span(w->index), err));
    return put(w, span_at(&trailer, sizeof trailer), err);
}

/* `sums` has been begun, or is NULL. */
static int put_container(struct writer *w, struct sums_draft *sums, struct error *err)
{
    uint64_t kv_size = sums ? sums->size : w->volume->kv.size;
    struct container_header header = {
        .magic = CONTAINER_MAGIC,
        .major = 1,
        .flags = CONTAINER_HAS_CRC | (kv_size ? CONTAINER_HAS_KV : 0),
        .data_alignment = CONTAINER_MIN_ALIGNMENT,
        .first_descriptor = sizeof header,
        .item_count = w->volume->count,
    };
    w->data_alignment = header.data_alignment;
    w->descriptor_alignment = DESCRIPTOR_ALIGNMENT;
    w->sums = w->sink ? sums : NULL;
    bytes_number(w->index, w->volume->count, 8);
    TRY(put(w, span_at(&header, sizeof header), err));
    TRY(put_items(w, err));
    return put_footer(w, span_at(&header, sizeof header), kv_size, sums ? SUMS_GAP : 0, err);
}

/* No less than the volume takes without compression. An item's index entry fits in one padding. */
static uint64_t size_bound(const struct volume *volume)
{
    uint64_t size = volume->kv.size + 2 * CONTAINER_MIN_ALIGNMENT;
    for (uint32_t index = 0; index < volume->count; index++) {
        const struct item *item = volume_item(volume, index);
        size += item->descriptor_size + item_name(item).size +
                (item->buffer_count + 2U) * CONTAINER_MIN_ALIGNMENT;
    }
    return size_add(size, volume_totals(volume, 0, volume->count).data_size);
}

int volume_write_to(struct volume *volume, const struct write_options *options, struct sink *sink,
                    struct error *err)
{
    AUTO(sink_free) struct sink *compressor = NULL;
    AUTO_BYTES struct bytes index = {0};
    AUTO(volume_close) struct volume *folded = NULL;
    AUTO_SUMS_DRAFT struct sums_draft sums = {0};
    bool has_sums = !options->stream && !options->no_checksums;
    TRY(volume_audit(volume, err));
    if (!options->stream) {
        TRY(volume_fold(volume, &folded, err));
        volume = folded;
    }
    if (has_sums)
        TRY(sums_draft_begin(&sums, volume, err));
    AUTO_PROGRESS struct progress progress =
        progress_begin(options->verb, volume_totals(volume, 0, volume->count).data_size);
    if (sink->expect)
        sink->expect(sink, size_add(size_bound(volume), sums.size));
    if (options->zstd_level) {
        TRY(zstd_sink_new(sink, options->zstd_level, &compressor, err));
        sink = compressor;
    }

    struct writer w = {volume, sink, &progress, 0, 1, 1, .index = options->stream ? NULL : &index};
    TRY(options->stream ? put_items(&w, err) : put_container(&w, has_sums ? &sums : NULL, err));
    return sink->finish(sink, err);
}

int volume_write(struct volume *volume, const struct write_options *options, int fd,
                 struct error *err)
{
    AUTO(sink_free) struct sink *sink = NULL;
    TRY(file_sink_new(fd, NULL, &sink, err));
    return volume_write_to(volume, options, sink, err);
}

int volume_save(struct volume *volume, const struct write_options *options, const char *path,
                struct error *err)
{
    AUTO_OUTPUT struct output output = OUTPUT_NONE;
    AUTO(sink_free) struct sink *sink = NULL;
    TRY(output_open(&output, path, 0666, err));
    REQUIRE(!isatty(output.fd), err,
            "will not write binary data to a terminal; redirect it, or name a file with -o");
    TRY(file_sink_new(output.fd, path, &sink, err));
    TRY(volume_write_to(volume, options, sink, err));
    return output_commit(&output, true, err);
}

int volume_measure(struct volume *volume, uint64_t *size, struct error *err)
{
    AUTO_BYTES struct bytes index = {0};
    AUTO(volume_close) struct volume *folded = NULL;
    AUTO_SUMS_DRAFT struct sums_draft sums = {0};
    TRY(volume_fold(volume, &folded, err));
    TRY(sums_draft_begin(&sums, folded, err));
    struct writer w = {.volume = folded, .index = &index};
    TRY(put_container(&w, &sums, err));
    *size = w.offset;
    return 0;
}
