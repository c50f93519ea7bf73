#include "codec/place/member.h"

#include "codec/base/parallel.h"

void member_free(struct member *member)
{
    if (!member)
        return;
    graft_free(&member->graft);
    volume_close(member->volume);
    opened_free(&member->file);
    free(member);
}

void members_free(struct members *members)
{
    for (size_t i = 0; i < json_object_size(members->numbers); i++)
        member_free(members->read[i]);
    free(members->read);
    json_decref(members->numbers);
}

static int member_new(const char *path, struct member **out, struct error *err)
{
    NEW(*out, 1, err);
    **out = (struct member){.path = path, .file = OPENED_NONE};
    return 0;
}

static int open_file(const struct members *members, struct member *member, struct error *err)
{
    char path[PATH_MAX];
    TRY(path_join(path, members->folder, member->path, err));
    return place_open(members->place, path, &member->file, err);
}

int member_open(struct members *members, const char *path, struct member **out, struct error *err)
{
    const json_t *number = json_object_get(members->numbers, path);
    if (number && (*out = TAKE(members->read[json_integer_value(number)]))) {
        (*out)->path = path;
        return 0;
    }
    TRY(member_new(path, out, err));
    return open_file(members, *out, err);
}

int member_read(const struct members *members, struct member *member, struct error *err)
{
    struct span name = span_of(path_basename(member->path));
    const struct file_reader *named = reader_of_name(name);
    if (member->volume)
        return 0;
    REQUIRE(member->file.source->size || (named && named->recognise(span_of(""))), err,
            "the file is empty");
    return volume_read(&member->file, name, &members->place->options, &member->volume, err);
}

static int read_one(void *context, size_t number, struct error *err)
{
    struct members *members = context;
    AUTO(member_free) struct member *member = TAKE(members->read[number]);
    if (open_file(members, member, err) != 0)
        return err->code == ENOENT ? 0 : -1;
    if (member_read(members, member, err) != 0)
        return err->code == EBADMSG ? 0 : fail_within(err, "%s", member->path);
    members->read[number] = TAKE(member);
    return 0;
}

int members_read_ahead(struct members *members, json_t *paths, struct error *err)
{
    size_t count = 0;
    const char *path;
    json_t *ignored;
    if (members->place->concurrency < 2)
        return 0;
    NEW(members->read, json_object_size(paths), err);
    json_object_foreach(paths, path, ignored) {
        TRY(json_put_name(&members->numbers, path, json_from_u64(count), err));
        TRY(member_new(path, &members->read[count++], err));
    }
    return parallel_for(count, members->place->concurrency, read_one, members, err);
}

static int compare_parts(const void *a, const void *b)
{
    const struct part *one = a;
    const struct part *other = b;
    if (one->offset != other->offset)
        return one->offset < other->offset ? -1 : 1;
    return one->item != other->item ? (one->item < other->item ? -1 : 1)
                                    : one->buffer - other->buffer;
}

/* A buffer that had to be decoded or converted is not in the file as it is. It is put where the one
 * before it lies, for the sake of the order. */
static void add_parts(const struct member *member, struct bytes *parts)
{
    const struct volume *volume = member->volume;
    struct part part = {0};
    for (; part.item < volume->count; part.item++) {
        const struct item *item = volume_item(volume, part.item);
        part = (struct part){part.offset, .item = part.item};
        if (!item->buffer_count && !(item->flags & ITEM_FOLDER))
            LIST_ADD(parts, part);
        for (; part.buffer < item->buffer_count; part.buffer++) {
            struct slice buffer = volume_buffer(volume, item, part.buffer);
            part.stored = buffer.size && buffer.source->bare == member->file.source;
            part.offset = part.stored ? buffer.offset : part.offset;
            LIST_ADD(parts, part);
        }
    }
}

/* Of tensors that share bytes, as a checkpoint's may, only the first stands for them. */
void member_list_parts(const struct member *member, struct bytes *parts)
{
    AUTO_BYTES struct bytes own = {0};
    uint64_t end = 0;
    add_parts(member, &own);
    if (own.size)
        qsort(own.data, LIST_COUNT(struct part, &own), sizeof(struct part), compare_parts);
    LIST_EACH(struct part, part, &own) {
        const struct item *item = volume_item(member->volume, part->item);
        part->stored = part->stored && part->offset >= end;
        if (part->stored)
            end = part->offset + item_buffer(item, part->buffer).size;
        else
            part->offset = 0;
        part->item = member->graft.copies[part->item];
    }
    bytes_put(parts, bytes_span(&own));
    parts->failed |= own.failed;
}
