#include "codec/volume/links.h"

#include "codec/volume/graft.h"
#include "codec/volume/kept.h"

struct slot {
    struct link link;
    bool opening;
};

struct links {
    struct opener *opener;
    pthread_mutex_t mutex;
    pthread_cond_t opened;
    struct bytes slots;
};

int links_new(struct volume *volume, struct opener *opener, struct error *err)
{
    struct links *links = volume->links = allocate_zeroed(1, sizeof *links);
    if (!links) {
        if (opener)
            opener->close(opener);
        return fail_memory(err);
    }
    links->opener = opener;
    pthread_mutex_init(&links->mutex, NULL);
    pthread_cond_init(&links->opened, NULL);
    return 0;
}

void links_free(struct links *links)
{
    if (!links)
        return;
    LIST_EACH(struct slot, slot, &links->slots)
        volume_close(slot->link.target);
    if (links->opener)
        links->opener->close(links->opener);
    bytes_free(&links->slots);
    free(links);
}

int link_add(struct volume *volume, struct link link, uint32_t *number, struct error *err)
{
    struct bytes *slots = &volume->links->slots;
    struct slot slot = {.link = link};
    if (!(slot.link.name.data = arena_copy(&volume->arena, link.name)))
        return fail_memory(err);
    *number = (uint32_t)LIST_COUNT(struct slot, slots);
    LIST_ADD(slots, slot);
    TRY(bytes_check(slots, err));
    if (link.target)
        volume_share(link.target);
    return 0;
}

int link_add_folder(struct builder *builder, struct link link, uint32_t *number, struct error *err)
{
    TRY(builder_open_folder(builder, link.name, err));
    TRY(link_add(builder->volume, link, number, err));
    struct item *item = volume_item(builder->volume, builder->count - 1);
    item->flags |= ITEM_LINK;
    item->source = *number;
    return builder_close_folder(builder, err);
}

/* Gives the target or, if the caller is to open it, NULL. */
static int claim(struct links *links, struct slot *slot, struct volume **out, struct error *err)
{
    LOCK(&links->mutex);
    while (slot->opening)
        TRY(wait_signal(&links->opened, &links->mutex, err));
    *out = slot->link.target;
    slot->opening = !*out;
    return 0;
}

int link_follow(struct volume *volume, uint32_t number, struct volume **out, struct error *err)
{
    struct links *links = volume->links;
    struct slot *slot = LIST_ITEMS(struct slot, &links->slots) + number;
    TRY(claim(links, slot, out, err));
    if (*out)
        return 0;
    int result = links->opener->open(links->opener, slot->link.name, slot->link.how, out, err);
    LOCK(&links->mutex);
    slot->link.target = *out;
    slot->opening = false;
    pthread_cond_broadcast(&links->opened);
    return result;
}

int pass_over(const struct witness *witness, struct error *err)
{
    bool ours = err->code == ENOMEM || err->code == EINTR || err->code == EMFILE;
    if (!witness->tell || ours)
        return -1;
    witness->tell(witness->context, err);
    return 0;
}

struct flattening {
    struct builder *builder;
    const struct witness *witness;
    struct bytes path;    /* Of the folder that is being filled. */
    struct bytes pending; /* struct pending */
};

/* Files can only be added once their items have been published. */
struct pending {
    struct graft graft;
    struct span under;
};

static void flattening_free(struct flattening *f)
{
    LIST_EACH(struct pending, pending, &f->pending)
        graft_free(&pending->graft);
    bytes_free(&f->pending);
    bytes_free(&f->path);
    builder_free(f->builder);
}

static int add_members(struct flattening *f, struct volume *volume, struct error *err);

static int add_link(struct flattening *f, struct volume *volume, const struct item *item,
                    struct error *err)
{
    struct volume *target;
    size_t path_size = f->path.size;
    if (link_follow(volume, item->source, &target, err) != 0)
        return pass_over(f->witness, err);
    bytes_put(&f->path, item_name(item));
    bytes_fill(&f->path, '/', 1);
    TRY(bytes_check(&f->path, err));
    TRY(builder_open_folder(f->builder, item_name(item), err));
    TRY(add_members(f, target, err));
    f->builder->volume->flattened_kv += target->kv.size && !target->was_folder;
    f->path.size = path_size;
    return builder_close_folder(f->builder, err);
}

static int add_members(struct flattening *f, struct volume *volume, struct error *err)
{
    AUTO_GRAFT struct graft graft = {0};
    struct volume *flat = f->builder->volume;
    uint32_t first = f->builder->count;
    TRY(graft_begin(&graft, f->builder, volume, err));
    VOLUME_EACH_MEMBER(volume, VOLUME_ROOT, member) {
        const struct item *item = volume_item(volume, member);
        TRY(item->flags & ITEM_LINK ? add_link(f, volume, item, err)
                                    : graft_item(&graft, member, err));
    }
    for (; volume->format == FORMAT_FOREIGN && first < f->builder->count; first++)
        volume_item(flat, first)->flags |= ITEM_KEPT;

    struct pending pending = {
        graft, span_at(arena_copy(&flat->arena, bytes_span(&f->path)), f->path.size)};
    if (!pending.under.data)
        return fail_memory(err);
    LIST_ADD(&f->pending, pending);
    TRY(bytes_check(&f->pending, err));
    graft.copies = NULL;
    return 0;
}

int volume_flatten(struct volume *volume, const struct witness *witness, struct volume **out,
                   struct error *err)
{
    AUTO(volume_close) struct volume *flat = NULL;
    __attribute__((cleanup(flattening_free))) struct flattening f = {.witness = witness};
    if (!volume->links) {
        *out = volume_share(volume);
        return 0;
    }
    TRY(builder_new_volume((struct read_rules){0}, &flat, &f.builder, err));
    flat->format = volume->format;
    TRY(volume_set_kv(flat, volume->kv, err));
    TRY(add_members(&f, volume, err));
    LIST_EACH(struct pending, pending, &f.pending)
        TRY(graft_files(&pending->graft, pending->under, err));
    *out = TAKE(flat);
    return 0;
}
