#include "codec/foreign/zip.h"

#include "codec/base/parallel.h"
#include "codec/cache/inflated.h"

#define MAX_DIRECTORY_SIZE (64 * MIB)
#define BROKEN "the zip's directory is damaged"

enum { MAX_MEMBERS = 1 << 19, BEST_RATIO = 1032 };
enum { STORED = 0, DEFLATED = 8, ENCRYPTED = 1, ZIP64_FIELD = 1 };
enum { LOCAL_SIZE = 30, END_SIZE = 22, LOCATOR_SIZE = 20, END64_SIZE = 56 };

void zip_free(struct zip *zip)
{
    bytes_free(&zip->directory);
    bytes_free(&zip->members);
}

static int read_end64(struct source *file, uint64_t offset, struct extent *directory,
                      struct error *err)
{
    uint8_t end[END64_SIZE];
    REQUIRE(range_fits(offset, sizeof end, file->size), err, BROKEN);
    TRY(source_read(file, end, sizeof end, offset, err));
    REQUIRE(memcmp(end, "PK\6\6", 4) == 0, err, BROKEN);
    *directory = (struct extent){load_le(end + 48, 8), load_le(end + 40, 8)};
    return 0;
}

/* The end record may be followed by a comment, and preceded by the place of a longer one. */
static int find_directory(struct source *file, struct extent *out, struct error *err)
{
    AUTO_BYTES struct bytes tail = {0};
    size_t size = min_u64(file->size, LOCATOR_SIZE + END_SIZE + UINT16_MAX);
    TRY(source_append(file, size, file->size - size, &tail, err));
    for (size_t after = END_SIZE; after <= size; after++) {
        const uint8_t *end = tail.data + size - after;
        if (memcmp(end, "PK\5\6", 4) != 0 || load_le(end + 20, 2) > after - END_SIZE)
            continue;
        if (size - after >= LOCATOR_SIZE && memcmp(end - LOCATOR_SIZE, "PK\6\7", 4) == 0)
            return read_end64(file, load_le(end - LOCATOR_SIZE + 8, 8), out, err);
        *out = (struct extent){load_le(end + 16, 4), load_le(end + 12, 4)};
        return 0;
    }
    return fail_invalid(err, "the zip file is cut short: it has no directory at its end");
}

/* The numbers that did not fit their fields are in an extra one, in this order. */
static bool widen(struct span extra, struct deflated *data)
{
    uint64_t *numbers[] = {&data->size, &data->stored.size, &data->stored.offset};
    struct cursor wide = {0};
    for (struct cursor fields = {extra, false}; fields.rest.size && !fields.overrun;) {
        bool is_wanted = cursor_number(&fields, 2) == ZIP64_FIELD;
        struct span field = cursor_counted(&fields, 2);
        wide.rest = is_wanted ? field : wide.rest;
    }
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (*numbers[i] == UINT32_MAX)
            *numbers[i] = cursor_number(&wide, 8);
    return !wide.overrun;
}

static int take_member(struct zip *zip, struct cursor *in, struct error *err)
{
    struct zip_member member = {.data.stored.source = zip->file};
    REQUIRE(span_is(cursor_take(in, 4), "PK\1\2"), err, BROKEN);
    cursor_take(in, 4); /* Versions. */
    member.flags = (uint16_t)cursor_number(in, 2);
    member.method = (uint16_t)cursor_number(in, 2);
    cursor_take(in, 4); /* The time. */
    member.data.crc = (uint32_t)cursor_number(in, 4);
    member.data.stored.size = cursor_number(in, 4);
    member.data.size = cursor_number(in, 4);
    size_t name_size = cursor_number(in, 2);
    size_t extra_size = cursor_number(in, 2);
    size_t comment_size = cursor_number(in, 2);
    cursor_take(in, 8); /* The disk, and attributes. */
    member.data.stored.offset = cursor_number(in, 4);
    member.name = cursor_take(in, name_size);
    REQUIRE(widen(cursor_take(in, extra_size), &member.data), err, BROKEN);
    cursor_take(in, comment_size);
    REQUIRE(!in->overrun && member.name.size, err, BROKEN);
    REQUIRE(LIST_COUNT(struct zip_member, &zip->members) < MAX_MEMBERS, err,
            "the zip has more members than the limit of %d", MAX_MEMBERS);
    if (!span_ends_with(member.name, "/"))
        LIST_ADD(&zip->members, member);
    return bytes_check(&zip->members, err);
}

static int compare_members(const void *a, const void *b)
{
    uint64_t one = ((const struct zip_member *)a)->data.stored.offset;
    uint64_t other = ((const struct zip_member *)b)->data.stored.offset;
    return (one > other) - (one < other);
}

int zip_read(struct source *file, struct zip *out, struct error *err)
{
    struct extent directory;
    TRY(find_directory(file, &directory, err));
    REQUIRE(range_fits(directory.offset, directory.size, file->size), err, BROKEN);
    REQUIRE(directory.size <= MAX_DIRECTORY_SIZE, err,
            "the zip's directory is over the limit of 64 MiB");
    TRY(source_append(file, directory.size, directory.offset, &out->directory, err));
    out->file = file;
    out->end = directory.offset;
    for (struct cursor in = {bytes_span(&out->directory), false}; in.rest.size;)
        TRY(take_member(out, &in, err));
    if (out->members.size)
        qsort(out->members.data, LIST_COUNT(struct zip_member, &out->members),
              sizeof(struct zip_member), compare_members);
    return 0;
}

bool zip_is_deflated(const struct zip_member *member)
{
    return member->method == DEFLATED;
}

static int locate(struct zip_member *member, uint64_t end, struct error *err)
{
    struct slice *stored = &member->data.stored;
    AUTO_BYTES struct bytes local = {0};
    size_t size = LOCAL_SIZE + member->name.size;
    REQUIRE(!(member->flags & ENCRYPTED), err, "it is encrypted");
    REQUIRE(member->method == STORED || member->method == DEFLATED, err,
            "it is compressed by method %u; zip it again, stored or deflated", member->method);
    REQUIRE(member->method == STORED ? member->data.size == stored->size
                                     : member->data.size / BEST_RATIO <= stored->size,
            err, "its two sizes do not fit together");
    REQUIRE(range_fits(stored->offset, size, end), err, "it lies outside the zip");
    TRY(source_append(stored->source, size, stored->offset, &local, err));
    REQUIRE(memcmp(local.data, "PK\3\4", 4) == 0 &&
                load_le(local.data + 26, 2) == member->name.size &&
                memcmp(local.data + LOCAL_SIZE, member->name.data, member->name.size) == 0,
            err, "it is not where the zip's directory puts it");
    stored->offset += size + load_le(local.data + 28, 2);
    REQUIRE(range_fits(stored->offset, stored->size, end), err, "it lies outside the zip");
    return 0;
}

static int locate_one(void *context, size_t number, struct error *err)
{
    struct zip *zip = context;
    struct zip_member *member = LIST_ITEMS(struct zip_member, &zip->members) + number;
    TRY(interrupt_check(err));
    return locate(member, zip->end, err) ? fail_within(err, "%.*s", SPAN_FORMAT(member->name)) : 0;
}

/* Members that overlap are how a small zip stands for endless work. */
int zip_locate(struct zip *zip, struct error *err)
{
    uint64_t end = 0;
    TRY(parallel_for(LIST_COUNT(struct zip_member, &zip->members), zip->file->concurrency,
                     locate_one, zip, err));
    LIST_EACH(const struct zip_member, member, &zip->members) {
        REQUIRE(member->data.stored.offset > end, err, "%.*s overlaps another member of the zip",
                SPAN_FORMAT(member->name));
        end = member->data.stored.offset + member->data.stored.size;
    }
    return 0;
}

int zip_append(const struct zip_member *member, uint64_t size, struct bytes *out, struct error *err)
{
    const struct deflated *data = &member->data;
    size = min_u64(size, data->size);
    return zip_is_deflated(member)
               ? deflated_append(data, size, out, err)
               : source_append(data->stored.source, size, data->stored.offset, out, err);
}

int zip_place(struct builder *builder, struct span file_name, struct zip_member *member,
              uint32_t *source, uint64_t *offset, struct error *err)
{
    if (zip_is_deflated(member) && !member->is_placed) {
        AUTO_BYTES struct bytes label = {0};
        struct source *inflated;
        bytes_printf(&label, "%.*s in %.*s", SPAN_FORMAT(member->name), SPAN_FORMAT(file_name));
        TRY(bytes_check(&label, err));
        TRY(inflated_open(&member->data, builder->volume->version.text, bytes_span(&label),
                          builder->cache, &inflated, err));
        TRY(volume_add_source(builder->volume, inflated, &member->source, err));
    }
    member->is_placed = true;
    *source = member->source;
    *offset = zip_is_deflated(member) ? 0 : member->data.stored.offset;
    return 0;
}
