#include "codec/volume/shard.h"

#include "codec/volume/annex.h"
#include "codec/volume/graft.h"

struct sharding {
    struct graft graft;
    uint32_t position;
    const struct volume *before;
    struct table earlier_links; /* The numbers of its links. */
};

static void sharding_free(struct sharding *s)
{
    graft_free(&s->graft);
    table_free(&s->earlier_links);
}

/* The rule of a composite that is sound, or else 0. */
static uint8_t rule_of(const struct item *item)
{
    struct descriptor d;
    if ((item->flags & (ITEM_COMPOSITE | ITEM_DAMAGED)) != ITEM_COMPOSITE)
        return 0;
    item_decode(item, &d);
    return d.composite.rule;
}

/* The member of an overlay or a partition means nothing without the others, so it stays whole. */
static bool holds_partition(const struct volume *volume, uint32_t parent)
{
    VOLUME_EACH_MEMBER(volume, parent, member) {
        uint8_t rule = rule_of(volume_item(volume, member));
        if (rule == RULE_PARTITION || (rule == RULE_GROUP && holds_partition(volume, member)))
            return true;
    }
    return false;
}

/* Opens one link's target, for one rank. */
struct shard_opener {
    struct opener opener;
    struct link *whole;
    uint32_t position;
};

static struct link *whole_of(const struct link *link)
{
    return ((struct shard_opener *)link->opener)->whole;
}

static int open_shard(struct opener *opener, const struct link *link, struct volume **out,
                      struct error *err)
{
    struct volume *whole;
    TRY(link_follow(whole_of(link), &whole, err));
    return volume_shard(whole, ((struct shard_opener *)opener)->position, NULL, out, err)
               ? fail_within(err, "%.*s", SPAN_FORMAT(link->name))
               : 0;
}

static void shard_opener_free(struct opener *opener)
{
    link_close(((struct shard_opener *)opener)->whole);
    free(opener);
}

static uint64_t hash_of(const struct link *link)
{
    return hash_span(link->how, link->name);
}

static struct link *earlier_link(const struct sharding *s, const struct link *whole)
{
    uint32_t number;
    for (struct table_search search = {hash_of(whole), 0};
         s->before && table_next(&s->earlier_links, &search, &number);) {
        struct link *link = volume_link(s->before, number);
        if (link->how == whole->how && span_equal(link->name, whole->name))
            return link;
    }
    return NULL;
}

static bool is_directory(const struct volume *volume)
{
    return volume && volume->format == FORMAT_DIRECTORY;
}

/* A directory that has been looked into is followed at once, to carry its own links over. */
static int shard_link(const struct sharding *s, struct link *whole, struct link **out,
                      struct error *err)
{
    AUTO(opener_close) struct shard_opener *opener = NULL;
    AUTO(volume_close) struct volume *target = NULL;
    struct link *earlier = earlier_link(s, whole);
    if (earlier && (whole_of(earlier) == whole ||
                    (whole->target && whole_of(earlier)->target == whole->target))) {
        *out = link_share(earlier);
        return 0;
    }
    if (earlier && is_directory(earlier->target) && is_directory(whole->target))
        TRY(volume_shard(whole->target, s->position, earlier->target, &target, err));
    NEW(opener, 1, err);
    *opener =
        (struct shard_opener){{open_shard, shard_opener_free, 1}, link_share(whole), s->position};
    return link_new(whole->name, &opener->opener, whole->how, target, out, err);
}

/* They keep their numbers. */
static int shard_links(struct sharding *s, struct error *err)
{
    uint32_t number;
    for (number = 0; s->before && number < LIST_COUNT(struct link *, &s->before->links); number++)
        TRY(table_add(&s->earlier_links, hash_of(volume_link(s->before, number)), number, err));
    LIST_EACH(struct link *, whole, &s->graft.from->links) {
        AUTO(link_close) struct link *link = NULL;
        TRY(shard_link(s, *whole, &link, err));
        TRY(link_add(s->graft.builder->volume, link, &number, err));
    }
    return 0;
}

/* To a kept file the member's copy is that of the head. */
static int take_member(struct sharding *s, uint32_t index, struct error *err)
{
    struct graft *graft = &s->graft;
    const struct item *head = volume_item(graft->from, index);
    struct descriptor d;
    uint32_t chosen;
    item_decode(head, &d);
    if (!volume_find_position(graft->from, index, s->position, &chosen)) {
        error_set(err, ERANGE, "there is no shard %u: this partition has %u, numbered from 0",
                  s->position, d.composite.member_count);
        return volume_blame(graft->from, index, err);
    }
    struct item member = *volume_item(graft->from, chosen);
    item_set_original(&member, descriptor_type(&d));
    member.position = head->position;
    graft->copies[index] = graft->builder->count;
    TRY(builder_copy(graft->builder, &member, item_name(head), graft_source(graft, member.source),
                     err));
    VOLUME_EACH_MEMBER(graft->from, chosen, inner)
        TRY(graft_item(graft, inner, err));
    return graft_leave(graft, chosen, err);
}

static int add_members(struct sharding *s, uint32_t parent, struct error *err);

static int add_item(struct sharding *s, uint32_t index, struct error *err)
{
    struct graft *graft = &s->graft;
    struct builder *builder = graft->builder;
    const struct item *item = volume_item(graft->from, index);
    uint8_t rule = rule_of(item);
    if (rule != RULE_GROUP)
        return rule == RULE_PARTITION ? take_member(s, index, err) : graft_item(graft, index, err);

    TRY(graft_enter(graft, index, err));
    if (item->flags & ITEM_LINK) {
        volume_item(builder->volume, graft->copies[index])->flags |= ITEM_LINK;
        volume_item(builder->volume, graft->copies[index])->source = item->source;
    }
    TRY(add_members(s, index, err));
    return graft_leave(graft, index, err);
}

static int add_members(struct sharding *s, uint32_t parent, struct error *err)
{
    VOLUME_EACH_MEMBER(s->graft.from, parent, member) {
        TRY(interrupt_check(err));
        TRY(add_item(s, member, err));
    }
    return 0;
}

static bool has_all_parts(const struct graft *graft, const struct kept *file)
{
    for (uint32_t i = 0; i < file->part_count; i++)
        if (graft->copies[kept_parts(graft->from, file)[i].item] == NOT_COPIED)
            return false;
    return true;
}

static int add_files(struct graft *graft, struct error *err)
{
    LIST_EACH(const struct kept, file, &graft->from->kept) {
        if (file->kind >= KEPT_LINKED_FOLDER)
            TRY(kept_add(graft->builder->volume, *file, NULL, err));
        else if (has_all_parts(graft, file))
            TRY(graft_file(graft, *file, span_of(""), err));
    }
    return 0;
}

/* The copy of a chosen member is noted under its head. */
static bool is_wanted(const struct sharding *s, uint32_t index)
{
    const struct item *item = volume_item(s->graft.from, index);
    return s->graft.copies[index] != NOT_COPIED ||
           (item->position == s->position && s->graft.copies[item->parent] != NOT_COPIED);
}

/* Ascending ranges of one source. */
struct unwanted {
    struct source *source;
    struct bytes ranges;
    uint64_t end; /* Of the last buffer that was seen. */
    bool is_open; /* That was not wanted. */
};

static void unwanted_free(struct unwanted *u)
{
    bytes_free(&u->ranges);
}

static int shun_ranges(struct unwanted *u, struct error *err)
{
    size_t count = LIST_COUNT(struct extent, &u->ranges);
    u->ranges.size = 0;
    u->is_open = false;
    return count ? source_shun(u->source, LIST_ITEMS(struct extent, &u->ranges), count, err) : 0;
}

/* Unwanted buffers that follow each other make one range, with the descriptors between them. */
static int note_buffer(struct unwanted *u, struct slice buffer, bool wanted, struct error *err)
{
    struct extent range = {buffer.offset, buffer.size};
    if (buffer.source != u->source || buffer.offset < u->end)
        TRY(shun_ranges(u, err));
    u->source = buffer.source;
    u->end = buffer.offset + buffer.size;
    if (!wanted && u->is_open) {
        struct extent *last =
            LIST_ITEMS(struct extent, &u->ranges) + LIST_COUNT(struct extent, &u->ranges) - 1;
        last->size = u->end - last->offset;
    } else if (!wanted) {
        LIST_ADD(&u->ranges, range);
    }
    u->is_open = !wanted;
    return bytes_check(&u->ranges, err);
}

static int shun_the_rest(const struct sharding *s, struct error *err)
{
    const struct volume *whole = s->graft.from;
    __attribute__((cleanup(unwanted_free))) struct unwanted unwanted = {0};
    for (uint32_t index = 0; index < whole->count; index++) {
        const struct item *item = volume_item(whole, index);
        for (unsigned i = 0; i < item->buffer_count; i++) {
            struct slice buffer = volume_buffer(whole, item, i);
            if (buffer.size)
                TRY(note_buffer(&unwanted, buffer, is_wanted(s, index), err));
        }
    }
    return shun_ranges(&unwanted, err);
}

static int copy_facts(struct volume *whole, struct volume *shard, struct error *err)
{
    shard->source = whole->source ? source_share(whole->source) : NULL;
    shard->version = whole->version;
    shard->stamp = whole->stamp;
    shard->format = whole->format;
    shard->format_name = whole->format_name;
    shard->container_minor = whole->container_minor;
    shard->was_folder = whole->was_folder;
    return volume_set_kv(shard, volume_kv(whole), err);
}

int volume_shard(struct volume *whole, uint32_t position, const struct volume *before,
                 struct volume **out, struct error *err)
{
    AUTO(volume_close) struct volume *shard = NULL;
    AUTO(builder_free) struct builder *builder = NULL;
    __attribute__((cleanup(sharding_free))) struct sharding s = {.position = position,
                                                                 .before = before};
    if (!whole->links.size && !holds_partition(whole, VOLUME_ROOT)) {
        *out = volume_share(whole);
        return 0;
    }
    TRY(builder_new_volume((struct read_rules){0}, &shard, &builder, err));
    TRY(copy_facts(whole, shard, err));
    TRY(graft_begin(&s.graft, builder, whole, err));
    TRY(shard_links(&s, err));
    TRY(add_members(&s, VOLUME_ROOT, err));
    TRY(add_files(&s.graft, err));
    TRY(shun_the_rest(&s, err));
    *out = TAKE(shard);
    return 0;
}

int shard_survey(const struct volume *whole, const struct volume *shard, bool *has_partition,
                 struct error *err)
{
    *has_partition |= holds_partition(whole, VOLUME_ROOT);
    VOLUME_EACH_MEMBER(shard, VOLUME_ROOT, member) {
        const struct item *item = volume_item(shard, member);
        struct link *link = item->flags & ITEM_LINK ? volume_link(shard, item->source) : NULL;
        struct volume *target;
        if (!link)
            continue;
        if (link_follow(link, &target, err) == 0)
            TRY(shard_survey(whole_of(link)->target, target, has_partition, err));
        else if (err->code == ERANGE || is_our_trouble(err))
            return -1;
    }
    return 0;
}
