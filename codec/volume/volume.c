#include "codec/volume/volume.h"

#include <assert.h>
#include <fcntl.h>

#include "codec/base/io.h"
#include "codec/volume/links.h"

int volume_new(struct volume **out, struct error *err)
{
    NEW(*out, 1, err);
    pthread_mutex_init(&(*out)->mutex, NULL);
    (*out)->owners = 1;
    (*out)->seed = hash_seed();
    return 0;
}

struct volume *volume_share(struct volume *volume)
{
    volume->owners++;
    return volume;
}

void volume_close(struct volume *volume)
{
    if (!volume || --volume->owners)
        return;
    if (volume->feed && volume->feed->close)
        volume->feed->close(volume->feed);
    LIST_EACH(struct link *, link, &volume->links)
        link_close(*link);
    source_close(volume->source);
    LIST_EACH(struct source *, source, &volume->more_sources)
        source_close(*source);
    LIST_EACH(struct volume *, lender, &volume->lenders)
        volume_close(*lender);
    LIST_EACH(const int, origin, &volume->origins)
        close(*origin);
    for (size_t i = 0; i < ITEM_CHUNKS; i++)
        free(volume->chunks[i]);
    bytes_free(&volume->links);
    bytes_free(&volume->more_sources);
    bytes_free(&volume->lenders);
    bytes_free(&volume->origins);
    bytes_free(&volume->kept);
    bytes_free(&volume->parts);
    free(volume->damage);
    table_free(&volume->names);
    arena_free(&volume->arena);
    free(volume);
}

int volume_add_source(struct volume *volume, struct source *source, uint32_t *number,
                      struct error *err)
{
    LOCK(&volume->mutex);
    LIST_ADD(&volume->more_sources, source);
    *number = (uint32_t)LIST_COUNT(struct source *, &volume->more_sources);
    if (volume->more_sources.failed)
        source_close(source);
    return bytes_check(&volume->more_sources, err);
}

int volume_add_layer(struct volume *volume, struct source *layer, uint32_t *number,
                     struct error *err)
{
    if (volume->feed)
        return volume_add_source(volume, layer, number, err);
    source_close(volume->source);
    volume->source = layer;
    *number = 0;
    return 0;
}

uint32_t volume_source_count(const struct volume *volume)
{
    LOCK((pthread_mutex_t *)&volume->mutex);
    return 1 + (uint32_t)LIST_COUNT(struct source *, &volume->more_sources);
}

struct source *volume_source(const struct volume *volume, uint32_t number)
{
    if (!number)
        return volume->source;
    LOCK((pthread_mutex_t *)&volume->mutex);
    return LIST_ITEMS(struct source *, &volume->more_sources)[number - 1];
}

int volume_check(const struct volume *volume, struct error *err)
{
    for (uint32_t number = 0; number < volume_source_count(volume); number++)
        if (volume_source(volume, number))
            TRY(source_check(volume_source(volume, number), err));
    return 0;
}

int volume_audit(const struct volume *volume, struct error *err)
{
    for (uint32_t number = 0; number < volume_source_count(volume); number++) {
        struct source *source = volume_source(volume, number);
        if (source)
            TRY(source_audit(source, (struct extent){0, source->size}, &(bool){0}, err));
    }
    return 0;
}

bool volume_is_current(const struct volume *volume, struct stamp now)
{
    struct error ignored;
    return now.identity == volume->stamp.identity && volume_check(volume, &ignored) == 0;
}

/* Not a copy of the descriptor, which would hide from a pipe's writer that we have left. */
int volume_add_origin(struct volume *volume, int fd, struct error *err)
{
    if (fd < 0)
        return 0;
    AUTO(close) int origin = open(path_of_fd(fd).text, O_PATH | O_CLOEXEC);
    if (origin < 0)
        return fail_errno(err, "cannot examine the source");
    LIST_ADD(&volume->origins, origin);
    TRY(bytes_check(&volume->origins, err));
    origin = -1;
    return 0;
}

static uint64_t buffer_size(const struct item *item, unsigned buffer)
{
    return load_le(item->bytes + item->table_offset + (size_t)buffer * HANDLE_SIZE, 8);
}

struct extent item_buffer(const struct item *item, unsigned buffer)
{
    uint64_t offset = item->data_offset;
    for (unsigned i = 0; i < buffer; i++)
        offset =
            round_up(size_add(offset, buffer_size(item, i)), (uint64_t)1 << item->alignment_bits);
    uint64_t size = buffer_size(item, buffer);
    return (struct extent){size ? offset : 0, size}; /* Writers disagree on where nothing lies. */
}

struct slice volume_buffer(const struct volume *volume, const struct item *item, unsigned buffer)
{
    struct extent extent = item_buffer(item, buffer);
    return (struct slice){volume_source(volume, item->source), extent.offset, extent.size};
}

uint64_t item_data_size(const struct item *item)
{
    uint64_t size = 0;
    for (unsigned i = 0; i < item->buffer_count; i++)
        size = size_add(size, buffer_size(item, i));
    return size;
}

void item_decode(const struct item *item, struct descriptor *d)
{
    struct error err;
    int result = descriptor_decode(item_descriptor(item), d, &err);
    assert(result == 0);
    (void)result;
}

struct totals volume_totals(const struct volume *volume, uint32_t first, uint32_t end)
{
    struct totals totals = {0};
    for (uint32_t index = first; index < end; index++) {
        const struct item *item = volume_item(volume, index);
        totals.tensors += !(item->flags & ITEM_COMPOSITE);
        totals.composites += (item->flags & (ITEM_COMPOSITE | ITEM_FOLDER)) == ITEM_COMPOSITE;
        totals.buffers += item->buffer_count;
        totals.data_size += item_data_size(item);
    }
    return totals;
}

int volume_advise(struct volume *volume, struct span path, const char *text, struct error *err)
{
    AUTO_BYTES struct bytes advice = {0};
    char printable[200];
    LOCK(&volume->mutex);
    if (volume->advice || !text)
        return 0;
    text_printable(printable, sizeof printable, path);
    bytes_printf(&advice, "%s%s%s", printable, path.size ? ": " : "", text);
    TRY(bytes_check(&advice, err));
    volume->advice =
        (const char *)arena_copy(&volume->arena, span_at(advice.data, advice.size + 1));
    return volume->advice ? 0 : fail_memory(err);
}

int volume_note_damage(struct volume *volume, const char *text, struct error *err)
{
    LOCK(&volume->mutex);
    return volume->damage || (volume->damage = strdup(text)) ? 0 : fail_memory(err);
}

struct span volume_kv(struct volume *volume)
{
    LOCK(&volume->mutex);
    return volume->kv;
}

int volume_set_kv(struct volume *volume, struct span section, struct error *err)
{
    LOCK(&volume->mutex);
    if (section.size && !(section.data = arena_copy(&volume->arena, section)))
        return fail_memory(err);
    volume->kv = section;
    return 0;
}
