#include "codec/integrity/record.h"

#define DAMAGED "the file is damaged"

enum { SUMS_VERSION = 1, SEAL_SIZE = 8 };
enum {
    TRAILER_AT = 2,
    FRAMING_SUM_AT = TRAILER_AT + SUMS_TRAILER_SIZE,
    ITEMS_AT = FRAMING_SUM_AT + 8
};
/* Blocks grow with the data, up to their limit, to stay within so many. */
enum { WANTED_BLOCKS = 1 << 20 };

/* `before` is the KV section up to the record. */
static uint64_t framing_sum(struct span header, struct span before)
{
    return sum_of(sum_of(0, header), before);
}

static bool is_sealed(struct span record)
{
    return record.size > SEAL_SIZE && sum_of(0, span_at(record.data, record.size - SEAL_SIZE)) ==
                                          load_le(record.data + record.size - SEAL_SIZE, SEAL_SIZE);
}

static bool is_for(struct span record, struct span trailer)
{
    return record.size >= ITEMS_AT + SEAL_SIZE && record.data[0] == SUMS_VERSION &&
           memcmp(record.data + TRAILER_AT, trailer.data, SUMS_TRAILER_SIZE) == 0;
}

static struct span bytes_of(const struct kv_entry *entry)
{
    return !entry->is_array && entry->type == KV_BYTES ? kv_content(entry) : span_of("");
}

/* It is known by its content, since its key may be what is damaged. */
int sums_record_find(struct span section, struct framing file, struct sums_record *out,
                     struct error *err)
{
    struct kv_entry entry;
    struct span last = {0};
    size_t entry_start = 0;
    *out = (struct sums_record){0};
    for (struct cursor entries = kv_begin(section); kv_next(&entries, &entry);) {
        last = bytes_of(&entry);
        entry_start = (size_t)(entry.key.data - section.data) - sizeof(uint16_t);
        REQUIRE(!span_is(entry.key, SUMS_KEY) || is_sealed(last), err,
                "the record of checksums does not match its own checksum: " DAMAGED);
    }
    if (!is_for(last, file.trailer) || !is_sealed(last))
        return 0;
    *out = (struct sums_record){true,
                                last.data[1],
                                {{last.data + ITEMS_AT, last.size - ITEMS_AT - SEAL_SIZE}, false},
                                entry_start};
    struct span before = span_at(section.data, (size_t)(last.data - section.data));
    REQUIRE(framing_sum(file.header, before) == load_le(last.data + FRAMING_SUM_AT, 8), err,
            "the header or the metadata does not match its checksum: " DAMAGED);
    return 0;
}

int sums_record_next(struct sums_record *record, struct span descriptor, struct block_sums *out,
                     struct error *err)
{
    uint64_t sum = cursor_number(&record->items, SUM_SIZE);
    uint64_t blocks = cursor_number(&record->items, 4);
    *out = (struct block_sums){record->block_bits, cursor_take(&record->items, blocks * SUM_SIZE)};
    REQUIRE(!record->items.overrun, err, "the record of checksums ends before it");
    REQUIRE(sum == (uint32_t)sum_of(0, descriptor), err,
            "its descriptor does not match its checksum: " DAMAGED);
    return 0;
}

void sums_draft_free(struct sums_draft *draft)
{
    summer_free(draft->summer);
    bytes_free(&draft->section);
}

static uint64_t blocks_of(const struct item *item, unsigned block_bits)
{
    uint64_t blocks = 0;
    for (unsigned i = 0; i < item->buffer_count; i++)
        blocks += block_count(item_buffer(item, i).size, block_bits);
    return blocks;
}

/* Leaves out a record that came with the volume, and counts the one that is to follow. */
static void copy_entries(struct span section, struct bytes *out)
{
    struct kv_entry entry;
    uint32_t count = 1;
    bytes_number(out, 0, 4);
    for (struct cursor entries = kv_begin(section); kv_next(&entries, &entry);) {
        if (span_is(entry.key, SUMS_KEY))
            continue;
        bytes_counted(out, entry.key, 2);
        bytes_put(out, entry.encoded);
        count++;
    }
    if (!out->failed)
        store_le(out->data, count, 4);
}

int sums_draft_begin(struct sums_draft *draft, const struct volume *volume, struct error *err)
{
    struct bytes *section = &draft->section;
    uint64_t data_size = volume_totals(volume, 0, volume->count).data_size;
    uint64_t size = ITEMS_AT + SEAL_SIZE;
    *draft = (struct sums_draft){.block_bits = SMALLEST_BLOCK_BITS};
    while (draft->block_bits < LARGEST_BLOCK_BITS &&
           block_count(data_size, draft->block_bits) > WANTED_BLOCKS)
        draft->block_bits++;
    for (uint32_t index = 0; index < volume->count; index++)
        size =
            size_add(size, SUM_SIZE + 4 +
                               SUM_SIZE * blocks_of(volume_item(volume, index), draft->block_bits));

    copy_entries(volume->kv, section);
    bytes_counted(section, span_of(SUMS_KEY), 2);
    bytes_number(section, KV_BYTES, 1);
    bytes_number(section, size, 4);
    draft->start = section->size;
    draft->size = size_add(draft->start, size);
    REQUIRE(draft->size <= MAX_KV_SIZE, err,
            "with the checksums, the metadata would be over the limit of 256 MiB; pack less into "
            "one file, or use --no-checksums");
    bytes_number(section, SUMS_VERSION, 1);
    bytes_number(section, draft->block_bits, 1);
    bytes_fill(section, 0, ITEMS_AT - TRAILER_AT);
    TRY(bytes_check(section, err));
    return summer_new(draft->block_bits, section, &draft->summer, err);
}

void sums_draft_add_item(struct sums_draft *draft, const struct item *item)
{
    bytes_number(&draft->section, sum_of(0, item_descriptor(item)), SUM_SIZE);
    bytes_number(&draft->section, blocks_of(item, draft->block_bits), 4);
}

int sums_draft_finish(struct sums_draft *draft, struct framing file, struct error *err)
{
    struct bytes *section = &draft->section;
    TRY(bytes_check(section, err));
    uint8_t *record = section->data + draft->start;
    memcpy(record + TRAILER_AT, file.trailer.data, SUMS_TRAILER_SIZE);
    store_le(record + FRAMING_SUM_AT,
             framing_sum(file.header, span_at(section->data, draft->start)), 8);
    bytes_number(section, sum_of(0, span_at(record, section->size - draft->start)), SEAL_SIZE);
    return bytes_check(section, err);
}
