#include "codec/volume/annex.h"
#include "codec/volume/fold.h"
#include "codec/volume/graft.h"
#include "codec/volume/kept.h"

enum { PART_SIZE = 14, FOLD_ITEMS_SIZE = 5 };

struct unfolding {
    struct graft graft;
    struct cursor in;
    uint32_t count; /* Items that the record covers. */
    uint32_t next;  /* The first that has not been used. */
    bool has_headers;
    struct kept headers; /* The source and the bytes of those that no file has taken yet. */
};

static void unfolding_free(struct unfolding *u)
{
    graft_free(&u->graft);
}

static bool find_record(struct span kv, struct span *record)
{
    struct kv_entry entry;
    if (!kv_find(kv, FOLD_KEY, &entry) || entry.type != KV_BYTES || entry.is_array)
        return false;
    *record = kv_content(&entry);
    return true;
}

bool is_folded(struct span kv)
{
    struct span record;
    return find_record(kv, &record);
}

static int copy_items(struct unfolding *u, uint64_t end, struct error *err)
{
    for (; u->next < end; u->next = volume_item(u->graft.from, u->next)->end)
        TRY(graft_item(&u->graft, u->next, err));
    return 0;
}

static bool next_step_is(struct unfolding *u, enum fold_step step)
{
    return u->in.rest.size && *u->in.rest.data == step && cursor_number(&u->in, 1);
}

static int unfold_members(struct unfolding *u, size_t prefix_size, struct error *err)
{
    for (;;) {
        if (next_step_is(u, FOLD_ITEMS)) {
            uint64_t end = cursor_number(&u->in, 4);
            REQUIRE(end <= u->count, err, "a folder has items that do not exist");
            u->graft.dropped = prefix_size;
            TRY(copy_items(u, end, err));
        } else if (next_step_is(u, FOLD_OPEN)) {
            TRY(builder_open_folder(u->graft.builder, cursor_counted(&u->in, 2), err));
            TRY(unfold_members(u, cursor_number(&u->in, 4), err));
            REQUIRE(next_step_is(u, FOLD_CLOSE), err, "a folder has no end");
            TRY(builder_close_folder(u->graft.builder, err));
        } else {
            return 0;
        }
    }
}

static int take_item(struct unfolding *u, struct kept *file, struct error *err)
{
    const struct item *item = u->next < u->count ? volume_item(u->graft.from, u->next++) : NULL;
    REQUIRE(item && item->buffer_count == 1 && !(item->flags & ITEM_COMPOSITE), err,
            "a file has no data");
    file->source = graft_source(&u->graft, item->source);
    file->bytes = item_buffer(item, 0);
    return 0;
}

static int take_header(struct unfolding *u, struct kept *file, struct error *err)
{
    struct extent *rest = &u->headers.bytes;
    file->source = u->headers.source;
    file->bytes = (struct extent){rest->offset, cursor_number(&u->in, 8)};
    REQUIRE(u->has_headers && file->bytes.size <= rest->size, err, "a file has no header");
    *rest = (struct extent){rest->offset + file->bytes.size, rest->size - file->bytes.size};
    return 0;
}

static int unfold_file(struct unfolding *u, struct error *err)
{
    AUTO(free) struct part *parts = NULL;
    struct kept file = {.path = cursor_counted(&u->in, 2)};
    file.kind = (enum kept_kind)cursor_number(&u->in, 1);
    file.part_count = (uint32_t)cursor_number(&u->in, 4);
    REQUIRE(!u->in.overrun && file.kind < KEPT_LINKED_FOLDER &&
                file.part_count <= u->in.rest.size / PART_SIZE,
            err, "a file is cut short, or of an unknown kind");
    NEW_RAW(parts, file.part_count, err);
    for (struct part *part = parts; part < parts + file.part_count; part++) {
        uint64_t item = cursor_number(&u->in, 4);
        part->item = item < u->count ? u->graft.copies[item] : NOT_COPIED;
        part->buffer = (uint8_t)cursor_number(&u->in, 1);
        part->stored = cursor_number(&u->in, 1);
        part->offset = cursor_number(&u->in, 8);
    }
    if (file.kind == KEPT_FILE)
        TRY((file.part_count ? take_header : take_item)(u, &file, err));
    return kept_add(u->graft.builder->volume, file, parts, err);
}

static int follow_record(struct unfolding *u, struct error *err)
{
    TRY(unfold_members(u, 0, err));
    if ((u->has_headers = next_step_is(u, FOLD_HEADERS)))
        TRY(take_item(u, &u->headers, err));
    while (next_step_is(u, FOLD_FILE))
        TRY(unfold_file(u, err));
    REQUIRE(!u->in.overrun && !u->in.rest.size, err, "it has a step that is not known");
    return 0;
}

int volume_unfold(struct volume *folded, struct builder *builder, struct error *err)
{
    struct volume *volume = builder->volume;
    __attribute__((cleanup(unfolding_free))) struct unfolding u = {0};
    find_record(folded->kv, &u.in.rest);
    uint64_t version = cursor_number(&u.in, 1);
    bool was_folder = cursor_number(&u.in, 1);
    u.count = (uint32_t)cursor_number(&u.in, 4);
    uint64_t checksum = cursor_number(&u.in, 4);
    bool holds = version == FOLD_VERSION && !u.in.overrun && u.count <= folded->count &&
                 checksum == fold_checksum(folded, u.count);
    if (!holds && u.in.rest.size > FOLD_ITEMS_SIZE) /* One such step alone loses nothing. */
        volume->advice = "this was packed from a folder, but by a later release, or its tensors "
                         "have been changed since; so it shows as plain tensors";
    volume->was_folder = holds && was_folder;

    annex_read_types(folded);
    TRY(graft_begin(&u.graft, builder, folded, err));
    if (holds && follow_record(&u, err) != 0)
        return fail_within(err, "KV entry '" FOLD_KEY "'");
    if (holds)
        TRY(annex_read_files(folded, volume, err));
    u.graft.dropped = 0;
    TRY(copy_items(&u, folded->count, err)); /* Those that were added later. */
    return graft_files(&u.graft, span_of(""), err);
}
