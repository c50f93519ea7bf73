#include "codec/integrity/members.h"

#include "codec/base/parallel.h"
#include "codec/base/sort.h"
#include "codec/integrity/layer.h"
#include "codec/source/deflate.h"

struct member {
    struct extent place;
    struct span name;
    uint32_t crc;
    atomic_bool is_sound;
};

struct members {
    struct source source;
    struct bytes list; /* struct member, in order. */
    struct arena names;
    char label[100];
};

static int members_lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                        struct error *err)
{
    return source_lend(source->bare, size, offset, loan, err);
}

static int members_read(struct source *source, void *out, size_t size, uint64_t offset,
                        struct error *err)
{
    return source_finish_read(source->bare, &(struct loan){0}, out, size, offset, err);
}

struct audit {
    const struct members *zip;
    struct member *first;
};

/* A cache may have kept a bad download. */
static int check_member(void *context, size_t number, struct error *err)
{
    const struct audit *audit = context;
    struct member *member = audit->first + number;
    struct slice data = {audit->zip->source.bare, member->place.offset, member->place.size};
    if (member->is_sound || slice_check_crc(data, member->crc, err) == 0 ||
        (err->code == EBADMSG && source_forget(data.source, member->place) &&
         slice_check_crc(data, member->crc, err) == 0)) {
        member->is_sound = true;
        return 0;
    }
    err->code = err->code == EBADMSG ? EDAMAGED : err->code;
    return fail_within(err, "%.*s (%" PRIu64 " bytes at offset %" PRIu64 " of %s)",
                       SPAN_FORMAT(member->name), data.size, data.offset, audit->zip->label);
}

static int members_audit(struct source *source, struct extent range, bool *covered,
                         struct error *err)
{
    const struct bytes *list = &((struct members *)source)->list;
    struct member *all = LIST_ITEMS(struct member, list);
    size_t count = LIST_COUNT(struct member, list);
    size_t first = count_up_to(all, count, sizeof *all, range.offset);
    size_t end = count_up_to(all, count, sizeof *all, range.offset + range.size - 1);
    if (first && range.offset - all[first - 1].place.offset < all[first - 1].place.size) {
        struct extent place = all[--first].place;
        *covered = range_fits(range.offset - place.offset, range.size, place.size);
    }
    return first == end ? 0
                        : parallel_for(end - first, processor_count(), check_member,
                                       &(struct audit){(struct members *)source, all + first}, err);
}

static void members_close(struct source *source)
{
    struct members *self = (struct members *)source;
    source_close(source->bare);
    bytes_free(&self->list);
    arena_free(&self->names);
    free(self);
}

static const struct source_ops members_ops = {
    LAYER_OPS,
    .read = members_read,
    .lend = members_lend,
    .audit = members_audit,
    .close = members_close,
};

int members_new(struct source *bare, struct span label, struct source **out, struct error *err)
{
    struct members *self;
    NEW(self, 1, err);
    layer_init(*out = &self->source, &members_ops, source_share(bare));
    text_printable(self->label, sizeof self->label, label);
    return 0;
}

int members_add(struct source *source, struct span name, struct extent place, uint32_t crc,
                struct error *err)
{
    struct members *self = (struct members *)source;
    struct member member = {place, {arena_copy(&self->names, name), name.size}, crc, false};
    if (!member.name.data)
        return fail_memory(err);
    LIST_ADD(&self->list, member);
    return bytes_check(&self->list, err);
}
