#include "codec/volume/fold.h"

#include "codec/volume/annex.h"
#include "codec/volume/graft.h"
#include "codec/volume/kept.h"
#include "codec/volume/stem.h"

struct folding {
    struct graft graft;
    struct bytes prefix, steps;
    uint32_t noted; /* Items that the steps cover. */
};

static void folding_free(struct folding *f)
{
    graft_free(&f->graft);
    bytes_free(&f->prefix);
    bytes_free(&f->steps);
}

uint32_t fold_checksum(const struct volume *folded, uint32_t count)
{
    uint32_t crc = 0;
    for (uint32_t index = 0; index < count; index++) {
        const struct item *item = volume_item(folded, index);
        crc = crc32c(crc, span_at(item->bytes, item->descriptor_size + item->name_size));
    }
    return crc;
}

static void note_items(struct folding *f)
{
    if (f->noted == f->graft.builder->count)
        return;
    f->noted = f->graft.builder->count;
    bytes_number(&f->steps, FOLD_ITEMS, 1);
    bytes_number(&f->steps, f->noted, 4);
}

/* A name in a container is UTF-8, which that of a file need not be. */
static void put_as_text(struct bytes *out, struct span name)
{
    if (utf8_valid(name))
        bytes_put(out, name);
    else
        bytes_printf(out, "%s", stem_of_name(name).text);
}

static int fold_members(struct folding *f, uint32_t parent, struct error *err)
{
    size_t prefix_size = f->prefix.size;
    VOLUME_EACH_MEMBER(f->graft.from, parent, member) {
        const struct item *item = volume_item(f->graft.from, member);
        f->prefix.size = prefix_size;
        f->graft.prefix = bytes_span(&f->prefix);
        if (!(item->flags & ITEM_FOLDER)) {
            TRY(graft_item(&f->graft, member, err));
            continue;
        }
        put_as_text(&f->prefix, item_name(item));
        bytes_fill(&f->prefix, '/', 1);
        TRY(bytes_check(&f->prefix, err));
        note_items(f);
        bytes_number(&f->steps, FOLD_OPEN, 1);
        bytes_counted(&f->steps, item_name(item), 2);
        bytes_number(&f->steps, f->prefix.size, 4);
        TRY(fold_members(f, member, err));
        bytes_number(&f->steps, FOLD_CLOSE, 1);
    }
    note_items(f);
    return 0;
}

static int add_bytes(struct folding *f, const char *prefix, struct span path, uint32_t source,
                     struct extent bytes, struct error *err)
{
    AUTO_BYTES struct bytes name = {0};
    struct builder *builder = f->graft.builder;
    struct descriptor d;
    bytes_put(&name, span_of(prefix));
    put_as_text(&name, path);
    while (!name.failed && builder_has_name(builder, bytes_span(&name)))
        bytes_fill(&name, '.', 1);
    TRY(bytes_check(&name, err));
    descriptor_init(&d, DTYPE_UINT8, LAYOUT_ROW_MAJOR, 1, &bytes.size);
    descriptor_add_buffer(&d, bytes.size);
    struct new_item item = {
        .name = bytes_span(&name), .data_offset = bytes.offset, .source = source};
    return builder_add_descriptor(builder, &d, item, err);
}

static bool has_header(const struct kept *file)
{
    return file->kind == KEPT_FILE && file->part_count;
}

/* They share one tensor, as there may be a million, and each tensor takes two pages. Appends their
 * sizes to `sizes`. */
static int fold_headers(struct folding *f, struct bytes *sizes, struct error *err)
{
    struct regions *headers;
    uint32_t source;
    TRY(regions_new(&headers, err));
    TRY(volume_add_source(f->graft.builder->volume, &headers->source, &source, err));
    LIST_EACH(const struct kept, file, &f->graft.from->kept) {
        uint64_t before = headers->source.size;
        if (!has_header(file))
            continue;
        TRY(kept_remainder(f->graft.from, file, headers, err));
        bytes_number(sizes, headers->source.size - before, 8);
    }
    TRY(bytes_check(sizes, err));
    if (!sizes->size)
        return 0;
    bytes_number(&f->steps, FOLD_HEADERS, 1);
    return add_bytes(f, FOLDED_HEADERS, span_of(""), source,
                     (struct extent){0, headers->source.size}, err);
}

static int fold_files(struct folding *f, struct error *err)
{
    AUTO_BYTES struct bytes header_sizes = {0};
    TRY(fold_headers(f, &header_sizes, err));
    struct cursor sizes = {bytes_span(&header_sizes), false};
    LIST_EACH(const struct kept, file, &f->graft.from->kept) {
        bytes_number(&f->steps, FOLD_FILE, 1);
        bytes_counted(&f->steps, file->path, 2);
        bytes_number(&f->steps, file->kind, 1);
        bytes_number(&f->steps, file->part_count, 4);
        for (uint32_t i = 0; i < file->part_count; i++) {
            const struct part *part = kept_parts(f->graft.from, file) + i;
            bytes_number(&f->steps, f->graft.copies[part->item], 4);
            bytes_number(&f->steps, part->buffer, 1);
            bytes_number(&f->steps, part->stored, 1);
            bytes_number(&f->steps, part->offset, 8);
        }
        if (has_header(file))
            bytes_put(&f->steps, cursor_take(&sizes, 8));
        else if (file->kind == KEPT_FILE)
            TRY(add_bytes(f, FOLDED_FILE_PREFIX, file->path, graft_source(&f->graft, file->source),
                          file->bytes, err));
    }
    return 0;
}

static int add_record(struct folding *f, struct error *err)
{
    AUTO_KV_LIST struct kv_list kv = {0};
    AUTO_BYTES struct bytes record = {0};
    struct volume *folded = f->graft.builder->volume;
    bytes_number(&record, FOLD_VERSION, 1);
    bytes_number(&record, f->graft.from->was_folder, 1);
    bytes_number(&record, folded->count, 4);
    bytes_number(&record, fold_checksum(folded, folded->count), 4);
    bytes_put(&record, bytes_span(&f->steps));
    TRY(bytes_check(&f->steps, err));
    TRY(bytes_check(&record, err));
    TRY(kv_list_add_section(&kv, f->graft.from->kv, err));
    TRY(kv_list_add_content(&kv, span_of(FOLD_KEY), KV_BYTES, bytes_span(&record), err));
    TRY(annex_write(folded, f->graft.from, &kv, err));
    return volume_set_kv(folded, bytes_span(&kv.section), err);
}

static bool has_folders(const struct volume *volume)
{
    VOLUME_EACH_MEMBER(volume, VOLUME_ROOT, member)
        if (volume_item(volume, member)->flags & ITEM_FOLDER)
            return true;
    return false;
}

int volume_fold(struct volume *volume, struct volume **out, struct error *err)
{
    AUTO(volume_close) struct volume *folded = NULL;
    AUTO(builder_free) struct builder *builder = NULL;
    __attribute__((cleanup(folding_free))) struct folding f = {0};
    if (volume->growing ||
        (!volume->kept.size && !has_folders(volume) && !volume_has_originals(volume))) {
        *out = volume_share(volume);
        return 0;
    }
    TRY(builder_new_volume((struct read_rules){0}, &folded, &builder, err));
    folded->format = volume->format;
    folded->version = volume->version;
    TRY(graft_begin(&f.graft, builder, volume, err));
    TRY(fold_members(&f, VOLUME_ROOT, err));
    TRY(fold_files(&f, err));
    TRY(add_record(&f, err));
    *out = TAKE(folded);
    return 0;
}
