#include "codec/readers/container.h"

#include "codec/base/parallel.h"
#include "codec/base/sort.h"
#include "codec/integrity/checked.h"
#include "codec/integrity/record.h"
#include "codec/readers/table.h"
#include "codec/volume/fold.h"

enum { SMALLEST_ENTRY = 2 + sizeof(struct index_entry), BATCH_READS = 256 };
#define BATCH_SIZE (8 * MIB)
#define LONGEST_READ MIB

struct container {
    struct builder *builder;
    struct source *source;
    struct container_header header;
    struct container_trailer trailer;
    uint8_t alignment_bits;
    uint64_t next;       /* No item may start before this. */
    uint64_t region_end; /* Where the tensors end and the KV section or the index starts. */
    struct bytes index;
    struct pair *order; /* Descriptor offset, and the entry's place in `index`. */
    size_t count;
    struct extent latest; /* The descriptor that was looked at last. */
    struct sums_record sums;
    struct source *checked; /* Or NULL. */
    uint32_t data_source;   /* The number of the source that its items get. */
};

struct entry {
    struct span name;
    uint64_t descriptor_offset, descriptor_size, data_offset, flags;
};

static struct entry take_entry(struct cursor *in)
{
    struct span name = cursor_counted(in, 2);
    struct index_entry stored;
    cursor_copy(in, &stored, sizeof stored);
    return (struct entry){name, stored.descriptor_offset, stored.descriptor_size,
                          stored.data_offset, stored.flags};
}

static struct entry entry_at(const struct container *c, size_t position)
{
    size_t at = c->order[position].value;
    return take_entry(&(struct cursor){span_at(c->index.data + at, c->index.size - at), false});
}

/* A rule whose breach leaves the file readable, so that permissive mode can go on. */
static int expect(struct container *c, bool rule, const char *breach, struct error *err)
{
    if (rule)
        return 0;
    error_set(err, EBADMSG, "%s", breach);
    return builder_tolerate(c->builder, err);
}

static int read_header(struct container *c, struct error *err)
{
    REQUIRE(c->source->size >= CONTAINER_HEADER_SIZE + CONTAINER_TRAILER_SIZE, err,
            "the container is cut short: it has no room for a header and a trailer");
    TRY(source_read(c->source, &c->header, sizeof c->header, 0, err));
    const struct container_header *header = &c->header;
    uint64_t alignment = header->data_alignment;
    bool zeros = span_is_zeros(span_at(header->reserved, sizeof header->reserved)) &&
                 span_is_zeros(span_at(header->padding, sizeof header->padding));
    c->next = header->first_descriptor;

    REQUIRE(header->major == 1, err, "container version %u is not supported (only 1 is)",
            header->major);
    REQUIRE(is_power_of_two(alignment), err,
            "data_buffer_alignment %" PRIu64 " is not a power of two", alignment);
    c->alignment_bits = (uint8_t)__builtin_ctzll(alignment);
    TRY(expect(c, alignment >= CONTAINER_MIN_ALIGNMENT && alignment <= CONTAINER_MAX_ALIGNMENT,
               "data_buffer_alignment is not between 4096 and 2 MiB", err));
    TRY(expect(c, c->header.flags < 2 * CONTAINER_HAS_CRC, "a reserved file flag is set", err));
    TRY(expect(c, zeros || c->header.minor, "a reserved byte of the header is not zero", err));
    return expect(c, c->next >= CONTAINER_HEADER_SIZE, "first_descriptor_offset lies in the header",
                  err);
}

static int check_section(const struct container *c, const char *name, struct extent section,
                         uint64_t limit, struct error *err)
{
    REQUIRE(section.offset >= CONTAINER_HEADER_SIZE &&
                range_fits(section.offset, section.size, c->source->size - CONTAINER_TRAILER_SIZE),
            err, "the %s (%" PRIu64 " bytes at %" PRIu64 ") lies outside the file", name,
            section.size, section.offset);
    REQUIRE(section.size <= limit, err, "the %s is larger than the limit of %s", name,
            format_size(limit).text);
    return 0;
}

/* Our checksums are left out: they are large, and say nothing of any other file. */
static int take_kv(struct container *c, uint8_t *section, size_t size, struct error *err)
{
    struct volume *volume = c->builder->volume;
    struct framing file = {span_at(&c->header, sizeof c->header),
                           span_at(&c->trailer, sizeof c->trailer)};
    if (sums_record_find(span_at(section, size), file, &c->sums, err) != 0)
        TRY(builder_tolerate(c->builder, err));
    if (c->sums.holds) {
        uint64_t others = load_le(section, 4) - 1;
        store_le(section, others, 4);
        size = others ? c->sums.entry_start : 0;
    }
    LOCK(&volume->mutex);
    volume->kv = span_at(section, size);
    return 0;
}

/* The trailer decides whether there is one: the reference writer never sets the flag. */
static int read_kv(struct container *c, struct extent kv, struct extent index, struct error *err)
{
    if (!kv.offset && !kv.size)
        return expect(c, !(c->header.flags & CONTAINER_HAS_KV),
                      "the header announces a KV section, but there is none", err);
    TRY(check_section(c, "KV section", kv, MAX_KV_SIZE, err));
    REQUIRE(kv.offset + kv.size <= index.offset || index.offset + index.size <= kv.offset, err,
            "the KV section overlaps the index");
    c->region_end = min_u64(c->region_end, kv.offset);

    uint8_t *section = arena_take(&c->builder->volume->arena, kv.size);
    if (!section)
        return fail_memory(err);
    TRY(source_read(c->source, section, kv.size, kv.offset, err));
    TRY(kv_validate(span_at(section, kv.size), err));
    return take_kv(c, section, kv.size, err);
}

/* The trailer of containers that were joined, as by cat, describes the last one alone. Its sections
 * then end too soon, by just the distance to that one's header. */
static int check_not_joined(const struct container *c, uint64_t sections_end, struct error *err)
{
    enum { PADDING = DESCRIPTOR_ALIGNMENT - 1, MAGIC_SIZE = sizeof CONTAINER_MAGIC - 1 };
    uint8_t near[PADDING + MAGIC_SIZE];
    uint64_t trailer = c->source->size - CONTAINER_TRAILER_SIZE;
    if (!range_fits(sections_end, CONTAINER_HEADER_SIZE + CONTAINER_TRAILER_SIZE, trailer))
        return 0;
    TRY(source_read(c->source, near, sizeof near, trailer - sections_end - PADDING, err));
    REQUIRE(!memmem(near, sizeof near, CONTAINER_MAGIC, MAGIC_SIZE), err,
            "several containers are joined in this file; merge them with hurray pack instead");
    return 0;
}

static int read_sections(struct container *c, struct error *err)
{
    const struct container_trailer *trailer = &c->trailer;
    TRY(source_read(c->source, &c->trailer, sizeof *trailer, c->source->size - sizeof *trailer,
                    err));
    struct extent index = {trailer->index_offset, trailer->index_size};
    struct extent kv = {trailer->kv_offset, trailer->kv_size};
    uint32_t crc = trailer->index_crc;

    REQUIRE(span_is(span_at(trailer->magic, sizeof trailer->magic), DESCRIPTOR_MAGIC), err,
            "the container has no trailer: it is cut short, or still being written");
    TRY(expect(c, !trailer->reserved || c->header.minor,
               "a reserved byte of the trailer is not zero", err));

    TRY(check_section(c, "index", index, MAX_INDEX_SIZE, err));
    c->region_end = index.offset;
    TRY(check_not_joined(c, max_u64(index.offset + index.size, size_add(kv.offset, kv.size)), err));
    TRY(source_append(c->source, index.size, index.offset, &c->index, err));
    if (c->header.flags & CONTAINER_HAS_CRC)
        TRY(expect(c, crc == crc32c(0, bytes_span(&c->index)),
                   "the index does not match its CRC-32C: the file is damaged", err));
    else
        TRY(expect(c, crc == 0, "the trailer has a CRC that the header does not announce", err));
    return read_kv(c, kv, index, err) ? builder_tolerate(c->builder, err) : 0;
}

static int check_entry(struct container *c, const struct entry *entry, struct span previous,
                       struct error *err)
{
    REQUIRE(entry->descriptor_size <= MAX_DESCRIPTOR_SIZE, err,
            "descriptor_length %" PRIu64 " is over the limit of 1 MiB", entry->descriptor_size);
    REQUIRE(range_fits(entry->descriptor_offset, entry->descriptor_size, c->region_end), err,
            "its descriptor lies outside the tensor region");
    TRY(expect(c, entry->name.size && utf8_valid(entry->name), "a name must be UTF-8 and not empty",
               err));
    TRY(expect(c, !entry->flags, "a reserved flag is set", err));
    TRY(expect(c, entry->descriptor_offset % DESCRIPTOR_ALIGNMENT == 0,
               "its descriptor is not aligned to 8 bytes", err));
    return expect(c,
                  !(c->header.flags & CONTAINER_SORTED) || span_compare(previous, entry->name) <= 0,
                  "the index claims to be sorted, but is not", err);
}

/* Members follow their head in the file, whatever the order of the index. */
static int sort_entries(struct container *c, struct error *err)
{
    struct cursor in = {bytes_span(&c->index), false};
    struct span previous = {0};
    c->count = cursor_number(&in, 8);
    REQUIRE(c->count <= MAX_ITEMS, err, "there are more items than the limit of %d", MAX_ITEMS);
    REQUIRE(!in.overrun && c->count <= in.rest.size / SMALLEST_ENTRY, err,
            "the index is too short for its %zu entries", c->count);
    NEW_RAW(c->order, c->count, err);
    for (size_t i = 0; i < c->count; i++) {
        size_t at = c->index.size - in.rest.size;
        struct entry entry = take_entry(&in);
        REQUIRE(!in.overrun, err, "the index ends inside entry %zu", i);
        if (check_entry(c, &entry, previous, err) != 0)
            return fail_within(err, "index entry '%.*s'", SPAN_FORMAT(entry.name));
        c->order[i] = (struct pair){entry.descriptor_offset, at};
        previous = entry.name;
    }
    sort_pairs(c->order, c->count);
    return expect(c, !in.rest.size, "the index has bytes after its last entry", err);
}

/* Checks that the item lies after the last one and inside the tensor region. */
static int place_item(struct container *c, const struct entry *entry, struct span descriptor,
                      struct error *err)
{
    const struct descriptor *d = &c->builder->descriptor;
    uint64_t alignment = (uint64_t)1 << c->alignment_bits;
    uint64_t end = entry->descriptor_offset + entry->descriptor_size;
    uint64_t at = entry->data_offset;
    REQUIRE(entry->descriptor_offset >= c->next, err, "it overlaps what comes before it");
    TRY(descriptor_decode(descriptor, &c->builder->descriptor, err));
    for (unsigned i = 0; i < d->buffer_count; i++) {
        uint64_t size = d->buffers[i].size;
        REQUIRE(!size || (at >= end && range_fits(at, size, c->region_end)), err,
                "buffer %u (%" PRIu64 " bytes at %" PRIu64 ") lies outside its place in the file",
                i, size, at);
        TRY(expect(c, !size || at % alignment == 0, "its data is not aligned as the header says",
                   err));
        end = size ? at + size : end;
        at = round_up(size_add(at, size), alignment);
    }
    c->next = end;
    return 0;
}

static int blame(const struct entry *entry, struct error *err)
{
    return fail_within(err, "at byte %" PRIu64 ": item %.*s", entry->descriptor_offset,
                       SPAN_FORMAT(entry->name));
}

static int add_item(struct container *c, const struct entry *entry, struct span descriptor,
                    struct error *err)
{
    struct block_sums sums = {0};
    uint32_t index = c->builder->count;
    c->latest = (struct extent){entry->descriptor_offset, entry->descriptor_size};
    if ((c->sums.holds && sums_record_next(&c->sums, descriptor, &sums, err) != 0) ||
        place_item(c, entry, descriptor, err) != 0) {
        blame(entry, err);
        return builder_skip(c->builder, err);
    }
    struct new_item item = {descriptor,        entry->name,    entry->data_offset,
                            c->alignment_bits, c->data_source, .decoded = true};
    if (builder_add(c->builder, &item, err) != 0)
        return fail_within(err, "at byte %" PRIu64, entry->descriptor_offset);
    return c->checked && checked_add(c->checked, volume_item(c->builder->volume, index), sums, err)
               ? blame(entry, err)
               : 0;
}

/* Descriptors lie between the buffers. Near ones share a read, and a batch runs at once. */
struct batch {
    struct source *source;
    struct bytes bytes;
    size_t count;
    struct {
        struct extent extent;
        size_t at;  /* In `bytes`. */
        size_t end; /* The position after its last entry. */
    } reads[BATCH_READS];
};

static size_t plan_batch(const struct container *c, size_t position, struct batch *batch)
{
    size_t size = 0;
    for (batch->count = 0;
         position < c->count && batch->count < BATCH_READS && size < BATCH_SIZE;) {
        uint64_t start = c->order[position].key;
        uint64_t end = start;
        for (; position < c->count &&
               c->order[position].key <= min_u64(end + c->source->overread, start + LONGEST_READ);
             position++)
            end = max_u64(end, c->order[position].key + entry_at(c, position).descriptor_size);
        batch->reads[batch->count].extent = (struct extent){start, end - start};
        batch->reads[batch->count].at = size;
        batch->reads[batch->count++].end = position;
        size += end - start;
    }
    return size;
}

static int read_one(void *context, size_t i, struct error *err)
{
    struct batch *batch = context;
    struct extent extent = batch->reads[i].extent;
    return source_read_unchecked(batch->source, batch->bytes.data + batch->reads[i].at, extent.size,
                                 extent.offset, err);
}

static int read_items(struct container *c, struct batch *batch, struct error *err)
{
    for (size_t position = 0; position < c->count;) {
        TRY(interrupt_check(err));
        batch->bytes.size = 0;
        if (!bytes_grow(&batch->bytes, plan_batch(c, position, batch)))
            return fail_memory(err);
        TRY(parallel_for(batch->count, c->source->concurrency, read_one, batch, err));
        TRY(source_check(c->source, err));
        for (size_t i = 0; i < batch->count; i++)
            for (; position < batch->reads[i].end; position++) {
                struct entry entry = entry_at(c, position);
                size_t at =
                    batch->reads[i].at + (entry.descriptor_offset - batch->reads[i].extent.offset);
                TRY(add_item(c, &entry, span_at(batch->bytes.data + at, entry.descriptor_size),
                             err));
            }
    }
    return builder_finish(c->builder, err);
}

/* A folded volume is read into one of its own first. */
static int read_folded(struct container *c, struct batch *batch, struct error *err)
{
    AUTO(volume_close) struct volume *folded = NULL;
    AUTO(builder_free) struct builder *own = NULL;
    struct builder *builder = c->builder;
    TRY(builder_new_volume(builder->rules, &folded, &own, err));
    folded->source = source_share(volume_source(builder->volume, c->data_source));
    folded->kv = builder->volume->kv;
    c->builder = own;
    c->data_source = 0;
    TRY(read_items(c, batch, err));
    return volume_unfold(folded, builder, err);
}

static int begin_checking(struct container *c, struct span name, struct error *err)
{
    if (!c->sums.holds)
        return 0;
    TRY(checked_new(c->source, name.size ? name : span_of("the container"), &c->checked, err));
    return volume_add_layer(c->builder->volume, c->checked, &c->data_source, err);
}

/* What was read may have been damaged on its way, and must not spoil the next attempt. */
static void forget_structure(const struct container *c)
{
    uint64_t size = c->source->size;
    uint64_t tail = c->region_end ? c->region_end : size - min_u64(size, CONTAINER_TRAILER_SIZE);
    if (!source_forget(c->source, (struct extent){0, 1}))
        return;
    source_forget(c->source, (struct extent){tail, size - tail});
    source_forget(c->source, c->latest);
}

static int container_read(struct builder *builder, struct span name, struct error *err)
{
    struct volume *volume = builder->volume;
    struct container c = {.builder = builder, .source = volume->source};
    struct batch batch = {.source = volume->source};
    bool failed = read_header(&c, err) || read_sections(&c, err) || sort_entries(&c, err) ||
                  begin_checking(&c, name, err) ||
                  (is_folded(volume->kv) ? read_folded : read_items)(&c, &batch, err);
    if (failed && err->code == EBADMSG)
        forget_structure(&c);
    bytes_free(&batch.bytes);
    bytes_free(&c.index);
    free(c.order);
    LOCK(&volume->mutex);
    volume->container_minor = c.header.minor;
    return failed ? -1 : 0;
}

static bool is_container(struct span start)
{
    return span_skip(&start, CONTAINER_MAGIC);
}

const struct file_reader container_reader = {
    .name = "file",
    .format = FORMAT_CONTAINER,
    .suffixes = {".hrry"},
    .recognise = is_container,
    .read = container_read,
};
