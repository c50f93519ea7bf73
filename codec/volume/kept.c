#include "codec/volume/kept.h"

#include <limits.h>

bool kept_path_is_safe(struct span path)
{
    if (!path.size || path.size >= PATH_MAX || span_ends_with(path, "/") ||
        memchr(path.data, '\0', path.size))
        return false;
    while (path.size) {
        struct span name = span_split(&path, '/');
        if (!name.size || name.size > NAME_MAX || span_is(name, ".") || span_is(name, ".."))
            return false;
    }
    return true;
}

static struct slice slice_of(const struct volume *volume, const struct part *part)
{
    return part->stored ? volume_buffer(volume, volume_item(volume, part->item), part->buffer)
                        : (struct slice){0};
}

static int check_parts(const struct volume *volume, const struct kept *file,
                       const struct part *parts, struct error *err)
{
    uint64_t end = 0;
    uint64_t stored = 0;
    for (uint32_t i = 0; parts && i < file->part_count; i++) {
        const struct part *part = &parts[i];
        REQUIRE(part->item < volume->count, err, "a part of a file is no item");
        if (!part->stored)
            continue;
        REQUIRE(part->buffer < volume_item(volume, part->item)->buffer_count && part->offset >= end,
                err, "a part of a file is no buffer, or overlaps another");
        end = size_add(part->offset, slice_of(volume, part).size);
        stored += slice_of(volume, part).size;
    }
    REQUIRE(end <= MAX_SOURCE_SIZE && end - (file->whole ? 0 : stored) <= file->bytes.size, err,
            "a part lies outside its file");
    return 0;
}

static void mark_kept(struct volume *volume, uint32_t index)
{
    if (volume_item(volume, index)->flags & ITEM_KEPT)
        return;
    volume_item(volume, index)->flags |= ITEM_KEPT;
    VOLUME_EACH_MEMBER(volume, index, member)
        mark_kept(volume, member);
}

int kept_set_metadata(struct volume *volume, struct kept *file, struct span section,
                      struct error *err)
{
    file->metadata =
        span_at(section.size ? arena_copy(&volume->arena, section) : NULL, section.size);
    return section.size && !file->metadata.data ? fail_memory(err) : 0;
}

int kept_add(struct volume *volume, struct kept file, const struct part *parts, struct error *err)
{
    REQUIRE(kept_path_is_safe(file.path), err, "a file cannot have the path '%.*s'",
            SPAN_FORMAT(file.path));
    REQUIRE(LIST_COUNT(struct kept, &volume->kept) < MAX_ITEMS, err,
            "there are more files than the limit of %d", MAX_ITEMS);
    TRY(check_parts(volume, &file, parts, err));
    if (!(file.path.data = arena_copy(&volume->arena, file.path)))
        return fail_memory(err);
    TRY(kept_set_metadata(volume, &file, file.metadata, err));
    file.first_part = (uint32_t)LIST_COUNT(struct part, &volume->parts);
    bytes_put(&volume->parts, span_at(parts, file.part_count * sizeof *parts));
    TRY(bytes_check(&volume->parts, err));
    LIST_ADD(&volume->kept, file);
    for (uint32_t i = 0; parts && i < file.part_count; i++)
        mark_kept(volume, parts[i].item);
    return bytes_check(&volume->kept, err);
}

int kept_add_plain(struct volume *volume, struct span path, struct source *source,
                   struct error *err)
{
    struct kept file = {.path = path, .kind = KEPT_FILE, .bytes = {0, source->size}, .whole = true};
    TRY(volume_add_source(volume, source_share(source), &file.source, err));
    return kept_add(volume, file, NULL, err);
}

struct slice kept_bytes(const struct volume *volume, const struct kept *file)
{
    return (struct slice){volume_source(volume, file->source), file->bytes.offset,
                          file->bytes.size};
}

uint64_t kept_size(const struct volume *volume, const struct kept *file)
{
    uint64_t size = file->bytes.size;
    for (uint32_t i = 0; !file->whole && i < file->part_count; i++)
        size += slice_of(volume, kept_parts(volume, file) + i).size;
    return size;
}

/* Cuts the parts out of a whole file, and puts them into any other. */
static int splice_parts(const struct volume *volume, const struct kept *file, struct regions *out,
                        struct error *err)
{
    struct slice rest = kept_bytes(volume, file);
    uint64_t at = 0;
    for (uint32_t i = 0; i < file->part_count; i++) {
        const struct part *part = kept_parts(volume, file) + i;
        struct slice buffer = slice_of(volume, part);
        if (!part->stored)
            continue;
        uint64_t gap = part->offset - at;
        uint64_t used = gap + (file->whole ? buffer.size : 0);
        TRY(regions_add_slice(out, (struct slice){rest.source, rest.offset, gap}, err));
        if (!file->whole)
            TRY(regions_add_slice(out, buffer, err));
        rest = (struct slice){rest.source, rest.offset + used, rest.size - used};
        at = part->offset + buffer.size;
    }
    return regions_add_slice(out, rest, err);
}

int kept_content(const struct volume *volume, const struct kept *file, struct regions *out,
                 struct error *err)
{
    return file->whole ? regions_add_slice(out, kept_bytes(volume, file), err)
                       : splice_parts(volume, file, out, err);
}

int kept_remainder(const struct volume *volume, const struct kept *file, struct regions *out,
                   struct error *err)
{
    return file->whole ? splice_parts(volume, file, out, err)
                       : regions_add_slice(out, kept_bytes(volume, file), err);
}
