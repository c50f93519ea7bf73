#include "codec/source/seek_table.h"

#include "codec/source/zstd.h"

#define SKIPPABLE_MAGIC 0x184D2A5E
#define SEEKABLE_MAGIC 0x8F92EAB1

enum {
    HEADER_SIZE = 8,
    FOOTER_SIZE = 9,
    ENTRY_SIZE = 8,
    HAS_CHECKSUMS = 0x80,
    RESERVED_BITS = 0x7C
};

/* One of the files that were joined: its frames, and then its table. */
struct part {
    uint64_t start;
    size_t count;
    bool has_checksums;
    size_t entries; /* Where they start in `tables`. */
};

/* From the last to the first, since each is found through the one after it. */
struct parts {
    struct bytes list;   /* struct part */
    struct bytes tables; /* As they are stored. */
    size_t frames;       /* With one for each table. */
};

static void parts_free(struct parts *parts)
{
    bytes_free(&parts->list);
    bytes_free(&parts->tables);
}

static size_t entry_size(const struct part *part)
{
    return ENTRY_SIZE + (part->has_checksums ? 4U : 0U);
}

static int add_part(struct source *file, const uint8_t *footer, uint64_t *end, struct parts *parts,
                    struct error *err)
{
    struct part part = {.count = load_le(footer, 4),
                        .has_checksums = footer[4] & HAS_CHECKSUMS,
                        .entries = parts->tables.size + HEADER_SIZE};
    uint64_t size = HEADER_SIZE + (uint64_t)part.count * entry_size(&part) + FOOTER_SIZE;
    REQUIRE(!(footer[4] & RESERVED_BITS), err, "a reserved bit is set");
    REQUIRE(parts->frames + part.count <= MAX_FRAMES, err, "%zu frames are over the limit of %d",
            parts->frames + part.count, MAX_FRAMES);
    REQUIRE(size <= *end, err, "%zu frames do not fit the file", part.count);

    part.start = *end - size;
    TRY(source_append(file, size, part.start, &parts->tables, err));
    struct cursor in = {span_at(parts->tables.data + parts->tables.size - size, size), false};
    REQUIRE(cursor_number(&in, 4) == SKIPPABLE_MAGIC, err,
            "it does not start where its footer says");
    REQUIRE(cursor_number(&in, 4) == size - HEADER_SIZE, err, "its header and footer disagree");
    for (size_t i = 0; i < part.count; i++) {
        const uint8_t *entry = cursor_take(&in, entry_size(&part)).data;
        uint64_t stored = load_le(entry, 4);
        REQUIRE(stored || !load_le(entry + 4, 4), err, "a frame has content but no bytes");
        REQUIRE(stored <= part.start, err, "its frames do not add up to the file");
        part.start -= stored;
    }
    LIST_ADD(&parts->list, part);
    parts->frames += part.count + 1;
    *end = part.start;
    return bytes_check(&parts->list, err);
}

/* No table ends at `start`. That is sound if a frame starts there: an ordinary file came first. */
static int check_first_frame(struct source *file, uint64_t start, struct error *err)
{
    uint8_t magic[4];
    TRY(source_read(file, magic, sizeof magic, start, err));
    REQUIRE(is_zstd(span_at(magic, sizeof magic)), err,
            "bad zstd seek table: its frames do not add up to the file");
    return 0;
}

/* Moves `*end` back over each part, and so to 0 if tables cover the whole file. */
static int find_parts(struct source *file, uint64_t *end, struct parts *parts, struct error *err)
{
    while (*end && LIST_COUNT(struct part, &parts->list) < MAX_TABLES) {
        uint8_t footer[FOOTER_SIZE] = {0};
        if (*end >= HEADER_SIZE + FOOTER_SIZE)
            TRY(source_read(file, footer, FOOTER_SIZE, *end - FOOTER_SIZE, err));
        if (load_le(footer + FOOTER_SIZE - 4, 4) != SEEKABLE_MAGIC)
            return parts->frames ? check_first_frame(file, *end, err) : 0;
        if (add_part(file, footer, end, parts, err) != 0)
            return fail_within(err, "bad zstd seek table");
    }
    return 0;
}

static void add_frames(const struct part *part, const uint8_t *entry, struct seek_table *table)
{
    struct frame *frame = table->frames + table->count;
    frame->stored_start = part->start;
    for (size_t i = 0; i < part->count; i++, frame++, entry += entry_size(part)) {
        uint64_t stored = load_le(entry, 4);
        uint64_t size = load_le(entry + 4, 4);
        frame->has_checksum = part->has_checksums;
        frame->checksum = part->has_checksums ? (uint32_t)load_le(entry + ENTRY_SIZE, 4) : 0;
        frame[1].stored_start = frame->stored_start + stored;
        frame[1].start = frame->start + size;
        table->largest_frame = max_u64(table->largest_frame, max_u64(stored, size));
    }
    table->count += part->count;
}

int seek_table_read(struct source *file, struct seek_table *table, struct error *err)
{
    __attribute__((cleanup(parts_free))) struct parts parts = {0};
    uint64_t uncovered = file->size;
    *table = (struct seek_table){0};
    TRY(find_parts(file, &uncovered, &parts, err));
    if (uncovered || !parts.frames)
        return 0;
    NEW(table->frames, parts.frames, err);
    for (size_t i = LIST_COUNT(struct part, &parts.list); i--;) {
        const struct part *part = &LIST_ITEMS(struct part, &parts.list)[i];
        if (part->start) { /* The table before it stays, as a frame without content. */
            struct frame *before = &table->frames[table->count++];
            before[1].start = before->start;
        }
        add_frames(part, parts.tables.data + part->entries, table);
    }
    return 0;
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
