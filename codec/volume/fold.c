#include "codec/volume/fold.h"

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

static int add_remainder(struct folding *f, const struct kept *file, struct error *err)
{
    AUTO(regions_free) struct regions *regions = NULL;
    AUTO_BYTES struct bytes name = {0};
    struct builder *builder = f->graft.builder;
    struct new_item item = {.source = graft_source(&f->graft, file->source),
                            .data_offset = file->bytes.offset};
    uint64_t size = file->bytes.size;
    struct descriptor d;
    if (file->whole && file->part_count) {
        TRY(regions_new(&regions, err));
        TRY(kept_remainder(f->graft.from, file, regions, err));
        size = regions->source.size;
        item.data_offset = 0;
        TRY(volume_add_source(builder->volume, TAKE(regions), &item.source, err));
    }
    bytes_put(&name, span_of(FOLDED_FILE_PREFIX));
    put_as_text(&name, file->path);
    while (!name.failed && builder_has_name(builder, bytes_span(&name)))
        bytes_fill(&name, '.', 1);
    TRY(bytes_check(&name, err));
    item.name = bytes_span(&name);
    descriptor_init(&d, DTYPE_UINT8, LAYOUT_ROW_MAJOR, 1, &size);
    descriptor_add_buffer(&d, size);
    return builder_add_descriptor(builder, &d, item, err);
}

static int fold_file(struct folding *f, const struct kept *file, struct error *err)
{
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
    return file->kind == KEPT_FILE ? add_remainder(f, file, err) : 0;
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
    if (volume->growing || (!volume->kept.size && !has_folders(volume))) {
        *out = volume_share(volume);
        return 0;
    }
    TRY(builder_new_volume((struct read_rules){0}, &folded, &builder, err));
    folded->format = volume->format;
    folded->version = volume->version;
    TRY(graft_begin(&f.graft, builder, volume, err));
    TRY(fold_members(&f, VOLUME_ROOT, err));
    LIST_EACH(const struct kept, file, &volume->kept)
        TRY(fold_file(&f, file, err));
    TRY(add_record(&f, err));
    *out = TAKE(folded);
    return 0;
}
