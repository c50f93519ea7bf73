#include "codec/source/seek_table.h"

#define SKIPPABLE_MAGIC 0x184D2A5E
#define SEEKABLE_MAGIC 0x8F92EAB1

enum {
    HEADER_SIZE = 8,
    FOOTER_SIZE = 9,
    ENTRY_SIZE = 8,
    HAS_CHECKSUMS = 0x80,
    RESERVED_BITS = 0x7C
};

static int parse_entries(struct cursor *in, uint64_t stored_size, struct seek_table *table,
                         struct error *err)
{
    NEW(table->frames, table->count + 1, err);
    for (struct frame *frame = table->frames; frame < table->frames + table->count; frame++) {
        uint64_t stored = cursor_number(in, 4);
        uint64_t size = cursor_number(in, 4);
        frame->checksum = (uint32_t)cursor_number(in, table->has_checksums ? 4 : 0);
        frame[1].stored_start = frame->stored_start + stored;
        frame[1].start = frame->start + size;
        table->largest_frame = max_u64(table->largest_frame, max_u64(stored, size));
        REQUIRE(stored || !size, err, "a frame has content but no bytes");
    }
    REQUIRE(table->frames[table->count].stored_start == stored_size, err,
            "its frames do not add up to the file");
    return 0;
}

static int read_entries(struct source *file, struct cursor *footer, struct seek_table *table,
                        struct error *err)
{
    table->count = cursor_number(footer, 4);
    uint64_t flags = cursor_number(footer, 1);
    table->has_checksums = flags & HAS_CHECKSUMS;
    uint64_t size =
        HEADER_SIZE + table->count * (ENTRY_SIZE + (table->has_checksums ? 4U : 0U)) + FOOTER_SIZE;
    REQUIRE(!(flags & RESERVED_BITS), err, "a reserved bit is set");
    REQUIRE(table->count <= MAX_FRAMES, err, "%zu frames are over the limit of %d", table->count,
            MAX_FRAMES);
    REQUIRE(size <= file->size, err, "%zu frames do not fit the file", table->count);

    AUTO_BYTES struct bytes stored = {0};
    TRY(source_append(file, size, file->size - size, &stored, err));
    struct cursor in = {bytes_span(&stored), false};
    REQUIRE(cursor_number(&in, 4) == SKIPPABLE_MAGIC, err,
            "it does not start where its footer says");
    REQUIRE(cursor_number(&in, 4) == size - HEADER_SIZE, err, "its header and footer disagree");
    return parse_entries(&in, file->size - size, table, err);
}

int seek_table_read(struct source *file, struct seek_table *table, struct error *err)
{
    uint8_t footer[FOOTER_SIZE];
    *table = (struct seek_table){0};
    if (file->size < HEADER_SIZE + FOOTER_SIZE)
        return 0;
    TRY(source_read(file, footer, FOOTER_SIZE, file->size - FOOTER_SIZE, err));
    if (load_le(footer + FOOTER_SIZE - 4, 4) != SEEKABLE_MAGIC)
        return 0;
    struct cursor in = {span_at(footer, FOOTER_SIZE), false};
    return read_entries(file, &in, table, err) ? fail_within(err, "bad zstd seek table") : 0;
}

void seek_table_add(struct bytes *entries, size_t stored_size, size_t size)
{
    bytes_number(entries, stored_size, 4);
    bytes_number(entries, size, 4);
}

int seek_table_encode(struct span entries, struct bytes *out, struct error *err)
{
    REQUIRE(entries.size / ENTRY_SIZE <= MAX_FRAMES, err,
            "the output needs more than the limit of %d zstd frames", MAX_FRAMES);
    bytes_number(out, SKIPPABLE_MAGIC, 4);
    bytes_number(out, entries.size + FOOTER_SIZE, 4);
    bytes_put(out, entries);
    bytes_number(out, entries.size / ENTRY_SIZE, 4);
    bytes_number(out, 0, 1);
    bytes_number(out, SEEKABLE_MAGIC, 4);
    return bytes_check(out, err);
}
