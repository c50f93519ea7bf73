#include "codec/volume/links.h"

#include "codec/volume/graft.h"

/* For the `opening` of every link. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t opened = PTHREAD_COND_INITIALIZER;

void opener_close(struct opener *opener)
{
    if (opener && --opener->owners == 0)
        opener->free(opener);
}

int link_new(struct span name, struct opener *opener, unsigned how, struct volume *target,
             struct link **out, struct error *err)
{
    struct link *link = *out = allocate_zeroed(1, sizeof *link + name.size + 1);
    if (!link)
        return fail_memory(err);
    *link = (struct link){1, opener, how, target ? volume_share(target) : NULL,
                          .name = span_at(link + 1, name.size)};
    if (name.size)
        memcpy(link + 1, name.data, name.size);
    if (opener)
        opener->owners++;
    return 0;
}

struct link *link_share(struct link *link)
{
    link->owners++;
    return link;
}

void link_close(struct link *link)
{
    if (!link || --link->owners)
        return;
    volume_close(link->target);
    opener_close(link->opener);
    free(link);
}

/* Gives the target or, if the caller is to open it, NULL. */
static int claim(struct link *link, struct volume **out, struct error *err)
{
    LOCK(&mutex);
    while (link->opening)
        TRY(wait_signal(&opened, &mutex, err));
    *out = link->target;
    link->opening = !*out;
    return 0;
}

int link_follow(struct link *link, struct volume **out, struct error *err)
{
    TRY(claim(link, out, err));
    if (*out)
        return 0;
    int result = link->opener->open(link->opener, link, out, err);
    LOCK(&mutex);
    link->target = *out;
    link->opening = false;
    pthread_cond_broadcast(&opened);
    return result;
}

int link_add(struct volume *volume, struct link *link, uint32_t *number, struct error *err)
{
    *number = (uint32_t)LIST_COUNT(struct link *, &volume->links);
    LIST_ADD(&volume->links, link);
    TRY(bytes_check(&volume->links, err));
    link_share(link);
    return 0;
}

int link_add_folder(struct builder *builder, struct link *link, uint32_t *number, struct error *err)
{
    TRY(builder_open_folder(builder, link->name, err));
    TRY(link_add(builder->volume, link, number, err));
    struct item *item = volume_item(builder->volume, builder->count - 1);
    item->flags |= ITEM_LINK;
    item->source = *number;
    return builder_close_folder(builder, err);
}

bool is_our_trouble(const struct error *err)
{
    return err->code == ENOMEM || err->code == EINTR || err->code == EMFILE || err->code == ENFILE;
}

int pass_over(const struct witness *witness, struct error *err)
{
    if (!witness->tell || is_our_trouble(err))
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
    if (link_follow(volume_link(volume, item->source), &target, err) != 0)
        return pass_over(f->witness, err);
    bytes_put(&f->path, item_name(item));
    TRY(volume_advise(f->builder->volume, bytes_span(&f->path), target->advice, err));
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
    if (!volume->links.size) {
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
