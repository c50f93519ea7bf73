#include "codec/volume/graft.h"

static int pass_on_sources(struct graft *graft, struct error *err)
{
    struct volume *to = graft->builder->volume;
    graft->first_source = volume_source_count(to);
    for (uint32_t number = 0, added; number < volume_source_count(graft->from); number++) {
        struct source *source = volume_source(graft->from, number);
        bool wanted = source && (number || source != to->source);
        TRY(volume_add_source(to, wanted ? source_share(source) : NULL, &added, err));
    }
    return 0;
}

static int keep_alive(struct volume *to, struct volume *lender, struct error *err)
{
    LIST_ADD(&to->lenders, lender);
    TRY(bytes_check(&to->lenders, err));
    volume_share(lender);
    return 0;
}

int graft_begin(struct graft *graft, struct builder *builder, struct volume *from,
                struct error *err)
{
    struct volume *to = builder->volume;
    *graft = (struct graft){.builder = builder, .from = from};
    NEW_RAW(graft->copies, from->count, err);
    memset(graft->copies, 0xFF, from->count * sizeof *graft->copies);
    TRY(pass_on_sources(graft, err));
    if (from->feed || from->lenders.size)
        TRY(keep_alive(to, from, err));
    LIST_EACH(const int, origin, &from->origins)
        TRY(volume_add_origin(to, *origin, err));
    if (from->damage)
        TRY(volume_note_damage(to, from->damage, err));
    TRY(volume_advise(to, span_of(""), from->advice, err));

    LOCK(&to->mutex);
    if (from->modified > to->modified)
        to->modified = from->modified;
    to->hidden += from->hidden;
    to->excluded += from->excluded;
    return 0;
}

void graft_free(struct graft *graft)
{
    free(graft->copies);
}

/* Number 0 keeps its number, since a cache may yet be put in its place. */
uint32_t graft_source(const struct graft *graft, uint32_t number)
{
    bool same = !number && graft->from->source == graft->builder->volume->source;
    return same ? 0 : graft->first_source + number;
}

static void name_for_position(const struct builder *builder, struct bytes *name)
{
    uint32_t position;
    uint32_t parent = builder_next_place(builder, &position);
    if (builder->depth)
        bytes_put(name, item_name(volume_item(builder->volume, parent)));
    bytes_printf(name, builder->depth ? ".%u" : "%06u", position);
}

static int name_copy(const struct graft *graft, struct span own, struct bytes *name,
                     struct error *err)
{
    REQUIRE(!graft->dropped || own.size > graft->dropped, err, "a name lacks that of its folder");
    if (own.size && graft->naming != NAMES_DROPPED) {
        bytes_put(name, graft->prefix);
        bytes_put(name, span_at(own.data + graft->dropped, own.size - graft->dropped));
    } else if (graft->naming == NAMES_FOR_ALL) {
        name_for_position(graft->builder, name);
    }
    REQUIRE(graft->naming != NAMES_FOR_ALL || utf8_valid(own), err, "the name '%.*s' is not UTF-8",
            SPAN_FORMAT(own));
    return bytes_check(name, err);
}

int graft_enter(struct graft *graft, uint32_t index, struct error *err)
{
    const struct item *item = volume_item(graft->from, index);
    AUTO_BYTES struct bytes name = {0};
    graft->copies[index] = graft->builder->count;
    if (item->flags & ITEM_FOLDER)
        return builder_open_folder(graft->builder, item_name(item), err);
    TRY(name_copy(graft, item_name(item), &name, err));
    return builder_copy(graft->builder, item, bytes_span(&name), graft_source(graft, item->source),
                        err);
}

int graft_leave(struct graft *graft, uint32_t index, struct error *err)
{
    uint8_t flags = volume_item(graft->from, index)->flags;
    if (flags & ITEM_FOLDER)
        return builder_close_folder(graft->builder, err);
    return flags & ITEM_COMPOSITE ? builder_end_copy(graft->builder, err) : 0;
}

static int graft_members(struct graft *graft, uint32_t parent, struct error *err)
{
    VOLUME_EACH_MEMBER(graft->from, parent, member)
        TRY(graft_item(graft, member, err));
    return 0;
}

int graft_item(struct graft *graft, uint32_t index, struct error *err)
{
    TRY(graft_enter(graft, index, err));
    TRY(graft_members(graft, index, err));
    return graft_leave(graft, index, err);
}

int graft_all(struct graft *graft, struct error *err)
{
    return graft_members(graft, VOLUME_ROOT, err);
}

int graft_file(struct graft *graft, struct kept file, struct span under, struct error *err)
{
    AUTO_BYTES struct bytes path = {0};
    AUTO(free) struct part *parts = NULL;
    NEW_RAW(parts, file.part_count, err);
    for (uint32_t i = 0; i < file.part_count; i++) {
        parts[i] = kept_parts(graft->from, &file)[i];
        parts[i].item = graft->copies[parts[i].item];
    }
    bytes_put(&path, under);
    bytes_put(&path, file.path);
    TRY(bytes_check(&path, err));
    file.path = bytes_span(&path);
    file.source = graft_source(graft, file.source);
    return kept_add(graft->builder->volume, file, parts, err);
}

int graft_files(struct graft *graft, struct span under, struct error *err)
{
    LIST_EACH(const struct kept, file, &graft->from->kept)
        if (file->kind < KEPT_LINKED_FOLDER)
            TRY(graft_file(graft, *file, under, err));
    return 0;
}
