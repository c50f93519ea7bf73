/* A server that knows only the specification can send nothing less than a whole item. So each item
 * is one block of this source: a stream file in the cache, fetched when it is first read. Such a
 * server names no versions, so the files go with the mount, and an item that has to be fetched
 * again must match the checksum of the first time. */
#include <fcntl.h>
#include <stdio.h>
#include <time.h>

#include "codec/base/sort.h"
#include "codec/source/blocks.h"
#include "codec/source/file.h"
#include "net/client/download.h"
#include "net/client/remote.h"

#define MAX_KEYS_FILE (256 * MIB)

struct fetched {
    uint64_t start, size;
    uint32_t item;
    bool has_checksum;
    uint32_t checksum;
};

struct whole {
    struct source source;
    struct feed feed;
    struct peer *peer;
    struct volume *volume;
    struct builder *builder;
    struct cache_folder *folder;
    struct blocks *blocks;
    pthread_mutex_t adding; /* For the builder. Taken before the lock of `blocks`. */
    pthread_mutex_t mutex;  /* For `items`. Taken after it. */
    struct bytes items;
};

static struct short_text file_name(uint64_t number)
{
    struct short_text name;
    snprintf(name.text, sizeof name.text, "item-%" PRIu64, number);
    return name;
}

static void locate(void *owner, uint64_t offset, struct block *block)
{
    struct whole *whole = owner;
    LOCK(&whole->mutex);
    const struct fetched *items = LIST_ITEMS(struct fetched, &whole->items);
    block->number =
        count_up_to(items, LIST_COUNT(struct fetched, &whole->items), sizeof *items, offset) - 1;
    block->entry.key = items[block->number].start;
    block->size = items[block->number].size;
}

static int download_item(struct whole *whole, struct span name, struct download *download,
                         struct error *err)
{
    AUTO_BYTES struct bytes key = {0};
    peer_key(whole->peer, name, &key);
    TRY(bytes_check(&key, err));
    TRY(open_scratch(whole->folder->path, &download->fd, err));
    download->request.key = bytes_span(&key);
    return peer_download(whole->peer, download, err);
}

static void download_free(struct download *download)
{
    close_at_exit(&download->fd);
    bytes_free(&download->descriptors);
}

static int add_to_checksum(void *checksum, struct span piece, struct error *err)
{
    (void)err;
    *(uint32_t *)checksum = crc32c(*(uint32_t *)checksum, piece);
    return 0;
}

/* Gives a complete download its name, if it is the item's first or the same as that. */
static int keep_download(struct whole *whole, size_t number, struct download *download,
                         struct error *err)
{
    AUTO(source_close) struct source *file = NULL;
    uint32_t checksum = 0;
    TRY(file_source_adopt(take_fd(&download->fd), FILE_PRIVATE, &file, err));
    TRY(source_pour(file, file->size, 0,
                    &(struct consumer){.take = add_to_checksum, .context = &checksum}, err));

    LOCK(&whole->mutex);
    struct fetched *item = LIST_ITEMS(struct fetched, &whole->items) + number;
    if (item->has_checksum && item->checksum != checksum)
        return fail(err, ESTALE, "the item has changed on the server; mount it again");
    item->has_checksum = true;
    item->checksum = checksum;
    unlinkat(whole->folder->fd, file_name(number).text, 0);
    if (linkat(AT_FDCWD, path_of_fd(source_file(file)).text, whole->folder->fd,
               file_name(number).text, AT_SYMLINK_FOLLOW) != 0)
        return fail_errno(err, "cannot write to the cache in %s", whole->folder->path);
    return 0;
}

static bool same_descriptors(const struct volume *volume, uint32_t first, struct span descriptors)
{
    struct cursor in = {descriptors, false};
    for (uint32_t index = first; index < volume_item(volume, first)->end; index++) {
        struct span known = item_descriptor(volume_item(volume, index));
        if (!span_equal(known, cursor_take(&in, known.size)))
            return false;
    }
    return !in.rest.size;
}

static int load(void *owner, struct block *block, struct error *err)
{
    struct whole *whole = owner;
    __attribute__((cleanup(download_free))) struct download download = {.fd = -1};
    pthread_mutex_lock(&whole->mutex);
    uint32_t index = LIST_ITEMS(struct fetched, &whole->items)[block->number].item;
    pthread_mutex_unlock(&whole->mutex);

    cache_folder_make_room(whole->folder, blocks_count(whole->blocks).held_bytes);
    TRY(download_item(whole, item_name(volume_item(whole->volume, index)), &download, err));
    if (!same_descriptors(whole->volume, index, bytes_span(&download.descriptors)))
        return fail(err, ESTALE, "the item has changed on the server; mount it again");
    return keep_download(whole, block->number, &download, err);
}

static void drop(void *owner, struct block *first)
{
    for (const struct block *block = first; block; block = block->newer)
        unlinkat(((struct whole *)owner)->folder->fd, file_name(block->number).text, 0);
}

static int whole_lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                      struct error *err)
{
    struct whole *whole = (struct whole *)source;
    struct block *block;
    TRY(blocks_get(whole->blocks, size, offset, false, &block, err));
    uint64_t skipped = offset - block->entry.key;
    int fd = openat(whole->folder->fd, file_name(block->number).text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        error_set_errno(err, "cannot read the cache in %s", whole->folder->path);
    else
        *loan = (struct loan){
            .size = min_u64(size, block->size - skipped), .fd = fd, .offset = skipped};
    blocks_release(whole->blocks, block); /* An open file outlives its name. */
    return fd < 0 ? -1 : 0;
}

static void whole_reclaim(struct source *source, struct loan *loan)
{
    (void)source;
    close(loan->fd);
}

static void whole_close(struct source *source)
{
    struct whole *whole = (struct whole *)source;
    blocks_free(whole->blocks);
    cache_folder_close(whole->folder);
    builder_free(whole->builder);
    peer_close(whole->peer);
    bytes_free(&whole->items);
    free(whole);
}

static const struct source_ops whole_ops = {
    .lend = whole_lend,
    .reclaim = whole_reclaim,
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

static int note_item(struct whole *whole, struct fetched item, size_t *number, struct error *err)
{
    LOCK(&whole->mutex);
    REQUIRE(range_fits(item.start, item.size, MAX_SOURCE_SIZE), err,
            "the items add up to an absurd size");
    *number = LIST_COUNT(struct fetched, &whole->items);
    LIST_ADD(&whole->items, item);
    TRY(bytes_check(&whole->items, err));
    whole->source.size += item.size;
    return 0;
}

/* The data must be in place before the builder publishes the item. */
static int add_item(struct whole *whole, struct span name, struct download *download,
                    struct error *err)
{
    LOCK(&whole->adding);
    struct fetched item = {
        .start = whole->source.size, .size = download->size, .item = whole->builder->count};
    uint32_t index;
    size_t number;
    if (volume_find_name(whole->volume, VOLUME_ROOT, name, &index))
        return 0;
    TRY(note_item(whole, item, &number, err));
    if (download->complete &&
        blocks_count(whole->blocks).held_bytes + item.size <= whole->folder->limit) {
        TRY(keep_download(whole, number, download, err));
        TRY(blocks_restore(whole->blocks, item.start, err));
    }
    int result =
        add_descriptors(whole->builder, name, bytes_span(&download->descriptors), item.start, err);
    builder_abandon(whole->builder);
    return result;
}

static int find_item(struct whole *whole, struct span name, struct error *err)
{
    __attribute__((cleanup(download_free))) struct download download = {
        .fd = -1, .descriptors_suffice = true};
    if (download_item(whole, name, &download, err) || add_item(whole, name, &download, err))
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
    TRY(cache_describe_folder(whole->folder, blocks_count(whole->blocks), 0, status, err));
    return retry_describe(&whole->peer->retry, status, err);
}

static int find_listed(struct whole *whole, const char *keys, struct error *err)
{
    AUTO_BYTES struct bytes text = {0};
    TRY(read_file(keys, MAX_KEYS_FILE, &text, err));
    struct span lines = bytes_span(&text);
    span_skip(&lines, "\xEF\xBB\xBF");
    while (lines.size) {
        struct span key = span_split(&lines, '\n');
        key.size -= span_ends_with(key, "\r");
        REQUIRE(utf8_valid(key), err, "%s: a key is not UTF-8", keys);
        if (key.size)
            TRY(find_item(whole, key, err));
    }
    return 0;
}

int whole_read_volume(struct volume *volume, struct peer **peer, const struct open_options *options,
                      const char *keys, struct error *err)
{
    struct whole *whole;
    NEW(whole, 1, err);
    source_init(&whole->source, &whole_ops, 0);
    pthread_mutex_init(&whole->adding, NULL);
    pthread_mutex_init(&whole->mutex, NULL);
    whole->feed = (struct feed){.demand = whole_demand, .describe = whole_describe};
    whole->peer = TAKE(*peer);
    whole->volume = volume;
    volume->source = &whole->source;
    volume->feed = &whole->feed;
    volume->growing = true;
    volume->modified = time(NULL);
    if (!keys)
        volume->advice = "this server has no listing, so items appear when they are looked up; "
                         "name them in a file with the option 'keys'";

    TRY(builder_new(volume, options->rules, &whole->builder, err));
    TRY(cache_folder_open(&options->cache, span_of("whole items"), &whole->folder, err));
    struct block_store store = {
        .owner = whole,
        .locate = locate,
        .load = load,
        .drop = drop,
        .budget = whole->folder->limit,
        .workers = 2,
    };
    TRY(blocks_new(&store, &whole->blocks, err));
    if (keys)
        TRY(find_listed(whole, keys, err));
    if (options->cache.preload)
        blocks_preload(whole->blocks, whole->source.size);
    return 0;
}
