/* A server that knows only the specification can send nothing less than a whole item. So this
 * source is their streams end to end, each a copy in the cache that is fetched when it is first
 * read. Such a server names no versions, so the copies go with the mount. */
#include <ctype.h>
#include <time.h>

#include "codec/base/sort.h"
#include "codec/cache/offline.h"
#include "codec/cache/preload.h"
#include "codec/cache/room.h"
#include "net/client/download.h"
#include "net/client/remote.h"

#define MAX_KEYS_FILE (256 * MIB)

struct fetched {
    uint64_t start;
    struct source *copy;
};

struct whole {
    struct source source;
    struct feed feed;
    struct peer *peer;
    struct volume *volume;
    struct builder *builder;
    struct cache_options options;
    struct cache_folder *folder;
    struct preload preload;
    pthread_mutex_t adding; /* For the builder. */
    pthread_mutex_t mutex;  /* For `items`. Taken after it. */
    struct bytes items;
};

/* What a copy is produced from. */
struct wanted {
    struct peer *peer;
    struct bytes key;
    struct bytes descriptors; /* As they were the first time. */
};

static void wanted_free(void *context)
{
    struct wanted *wanted = context;
    bytes_free(&wanted->key);
    bytes_free(&wanted->descriptors);
    free(wanted);
}

static void download_free(struct download *download)
{
    bytes_free(&download->descriptors);
}

static int produce_item(void *context, struct filling *filling, struct error *err)
{
    struct wanted *wanted = context;
    __attribute__((cleanup(download_free))) struct download download = {
        .request.key = bytes_span(&wanted->key),
        .filling = filling,
        .descriptors_suffice = !wanted->descriptors.size};
    TRY(bytes_check(&wanted->key, err));
    TRY(peer_download(wanted->peer, &download, err));
    if (!download.complete)
        filling_defer(filling, download.size);
    if (download.descriptors_suffice)
        bytes_put(&wanted->descriptors, bytes_span(&download.descriptors));
    TRY(bytes_check(&wanted->descriptors, err));
    return span_equal(bytes_span(&wanted->descriptors), bytes_span(&download.descriptors))
               ? 0
               : fail(err, ESTALE, "the item has changed on the server; mount it again");
}

static struct fetched item_at(struct whole *whole, uint64_t offset)
{
    LOCK(&whole->mutex);
    const struct fetched *items = LIST_ITEMS(struct fetched, &whole->items);
    return items[count_up_to(items, LIST_COUNT(struct fetched, &whole->items), sizeof *items,
                             offset) -
                 1];
}

static int whole_lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                      struct error *err)
{
    struct fetched item = item_at((struct whole *)source, offset);
    offset -= item.start;
    return source_lend(item.copy, min_u64(size, item.copy->size - offset), offset, loan, err);
}

static uint64_t next_missing(struct source *source, uint64_t offset)
{
    while (offset < source->size) {
        struct fetched item = item_at((struct whole *)source, offset);
        offset = item.start + copy_next_missing(item.copy, offset - item.start);
        if (offset < item.start + item.copy->size)
            break;
    }
    return offset;
}

static void whole_close(struct source *source)
{
    struct whole *whole = (struct whole *)source;
    preload_stop(&whole->preload);
    LIST_EACH(struct fetched, item, &whole->items)
        source_close(item->copy);
    cache_folder_close(whole->folder);
    builder_free(whole->builder);
    peer_close(whole->peer);
    bytes_free(&whole->items);
    free(whole);
}

static const struct source_ops whole_ops = {
    .lend = whole_lend,
    .backing = backing_in_cache,
    .close = whole_close,
};

static int add_descriptors(struct builder *builder, struct span name, struct span descriptors,
                           uint64_t offset, struct error *err)
{
    for (struct cursor in = {descriptors, false}; in.rest.size; name.size = 0) {
        size_t size;
        TRY(descriptor_measure(in.rest, &size, err));
        TRY(builder_add(
            builder, &(struct new_item){cursor_take(&in, size), name, .data_offset = offset + size},
            err));
        offset += size + descriptor_data_size(&builder->descriptor);
    }
    return 0;
}

/* Takes over `*copy`. */
static int note_item(struct whole *whole, struct source **copy, struct error *err)
{
    LOCK(&whole->mutex);
    struct fetched item = {whole->source.size, *copy};
    REQUIRE(range_fits(item.start, item.copy->size, MAX_SOURCE_SIZE), err,
            "the items add up to an absurd size");
    LIST_ADD(&whole->items, item);
    TRY(bytes_check(&whole->items, err));
    whole->source.size += item.copy->size;
    *copy = NULL;
    return 0;
}

/* The data must be in place before the builder publishes the item. */
static int add_item(struct whole *whole, struct span name, struct span descriptors,
                    struct source **copy, struct error *err)
{
    LOCK(&whole->adding);
    uint64_t start = whole->source.size;
    uint32_t index;
    if (volume_find_name(whole->volume, VOLUME_ROOT, name, &index))
        return 0;
    TRY(note_item(whole, copy, err));
    int result = add_descriptors(whole->builder, name, descriptors, start, err);
    builder_abandon(whole->builder);
    return result;
}

static int find_item(struct whole *whole, struct span name, struct error *err)
{
    AUTO(source_close) struct source *copy = NULL;
    AUTO_BYTES struct bytes label = {0};
    struct wanted *wanted;
    NEW(wanted, 1, err);
    wanted->peer = whole->peer;
    peer_key(whole->peer, name, &wanted->key);
    peer_address(whole->peer, bytes_span(&wanted->key), &label);
    struct copy_setup setup = {&whole->options, .label = label.failed ? "" : (char *)label.data,
                               .may_exceed = true};
    if (copy_open(&setup, (struct producer){produce_item, NULL, wanted_free, wanted, NULL}, &copy,
                  err) ||
        add_item(whole, name, bytes_span(&wanted->descriptors), &copy, err))
        return fail_within(err, "key %.*s", SPAN_FORMAT(name));
    return 0;
}

static struct whole *whole_of(struct feed *feed)
{
    return (void *)((char *)feed - offsetof(struct whole, feed));
}

static int whole_demand(struct feed *feed, struct span name, struct error *err)
{
    return !utf8_valid(name) || find_item(whole_of(feed), name, err) == 0 || err->code == ENOENT
               ? 0
               : -1;
}

static int whole_describe(struct feed *feed, json_t *status, struct error *err)
{
    struct whole *whole = whole_of(feed);
    TRY(cache_describe(whole->folder, status, err));
    return peer_describe(whole->peer, status, err);
}

static int find_listed(struct whole *whole, const char *keys, struct error *err)
{
    AUTO_BYTES struct bytes text = {0};
    TRY(read_file(keys, MAX_KEYS_FILE, &text, err));
    struct span lines = bytes_span(&text);
    span_skip(&lines, "\xEF\xBB\xBF");
    while (lines.size) {
        struct span key = span_split(&lines, '\n');
        while (key.size && isspace(key.data[key.size - 1]))
            key.size--;
        REQUIRE(utf8_valid(key), err, "%s: a key is not UTF-8", keys);
        if (key.size)
            TRY(find_item(whole, key, err));
    }
    return 0;
}

int whole_read_volume(struct volume *volume, struct peer *peer, const struct open_options *options,
                      const char *keys, struct error *err)
{
    struct whole *whole;
    if (options->cache.fetch == FETCH_NOW)
        return fail_not_lasting(err);
    NEW(whole, 1, err);
    source_init(&whole->source, &whole_ops, 0);
    pthread_mutex_init(&whole->adding, NULL);
    pthread_mutex_init(&whole->mutex, NULL);
    whole->feed = (struct feed){.demand = whole_demand, .describe = whole_describe};
    whole->peer = peer_share(peer);
    whole->volume = volume;
    whole->options = options->cache;
    volume->source = &whole->source;
    volume->feed = &whole->feed;
    volume->growing = true;
    volume->modified = time(NULL);
    if (!keys)
        volume->advice = "this server has no listing, so items appear when they are looked up; "
                         "name them in a file with the option 'keys'";

    TRY(builder_new(volume, options->rules, &whole->builder, err));
    TRY(cache_folder_open(&options->cache, &whole->folder, err));
    if (keys)
        TRY(find_listed(whole, keys, err));
    whole->preload =
        (struct preload){&whole->source, cache_limit(whole->folder), .next_missing = next_missing};
    return options->cache.fetch == FETCH_IN_BACKGROUND ? preload_start(&whole->preload, err) : 0;
}
