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

struct foreign {
    struct source source;
    struct feed feed;
    struct peer *peer;
    struct catalog *catalog;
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
    struct foreign *foreign = owner;
    LOCK(&foreign->mutex);
    const struct fetched *items = LIST_ITEMS(struct fetched, &foreign->items);
    block->number =
        count_up_to(items, LIST_COUNT(struct fetched, &foreign->items), sizeof *items, offset) - 1;
    block->entry.key = items[block->number].start;
    block->size = items[block->number].size;
}

static int download_item(struct foreign *foreign, struct span name, struct download *download,
                         struct error *err)
{
    AUTO_BYTES struct bytes key = {0};
    peer_key(foreign->peer, name, &key);
    TRY(bytes_check(&key, err));
    TRY(open_scratch(foreign->folder->path, &download->fd, err));
    download->request.key = bytes_span(&key);
    return peer_download(foreign->peer, download, err);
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
static int keep_download(struct foreign *foreign, size_t number, struct download *download,
                         struct error *err)
{
    AUTO(source_close) struct source *file = NULL;
    uint32_t checksum = 0;
    TRY(file_source_adopt(take_fd(&download->fd), FILE_PRIVATE, &file, err));
    TRY(source_pour(file, file->size, 0,
                    &(struct consumer){.take = add_to_checksum, .context = &checksum}, err));

    LOCK(&foreign->mutex);
    struct fetched *item = LIST_ITEMS(struct fetched, &foreign->items) + number;
    if (item->has_checksum && item->checksum != checksum)
        return fail(err, ESTALE, "the item has changed on the server; mount it again");
    item->has_checksum = true;
    item->checksum = checksum;
    unlinkat(foreign->folder->fd, file_name(number).text, 0);
    if (linkat(AT_FDCWD, path_of_fd(file->fd).text, foreign->folder->fd, file_name(number).text,
               AT_SYMLINK_FOLLOW) != 0)
        return fail_errno(err, "cannot write to the cache in %s", foreign->folder->path);
    return 0;
}

static bool same_descriptors(const struct catalog *catalog, uint32_t first, struct span descriptors)
{
    struct cursor in = {descriptors, false};
    for (uint32_t index = first; index < catalog_item(catalog, first)->end; index++) {
        struct span known = item_descriptor(catalog_item(catalog, index));
        if (!span_equal(known, cursor_take(&in, known.size)))
            return false;
    }
    return !in.rest.size;
}

static int load(void *owner, struct block *block, struct error *err)
{
    struct foreign *foreign = owner;
    __attribute__((cleanup(download_free))) struct download download = {.fd = -1};
    pthread_mutex_lock(&foreign->mutex);
    uint32_t index = LIST_ITEMS(struct fetched, &foreign->items)[block->number].item;
    pthread_mutex_unlock(&foreign->mutex);

    cache_folder_make_room(foreign->folder, blocks_count(foreign->blocks).held_bytes);
    TRY(download_item(foreign, item_name(catalog_item(foreign->catalog, index)), &download, err));
    if (!same_descriptors(foreign->catalog, index, bytes_span(&download.descriptors)))
        return fail(err, ESTALE, "the item has changed on the server; mount it again");
    return keep_download(foreign, block->number, &download, err);
}

static void drop(void *owner, struct block *first)
{
    for (const struct block *block = first; block; block = block->newer)
        unlinkat(((struct foreign *)owner)->folder->fd, file_name(block->number).text, 0);
}

static int foreign_lend(struct source *source, size_t size, uint64_t offset, struct loan *loan,
                        struct error *err)
{
    struct foreign *foreign = (struct foreign *)source;
    struct block *block;
    TRY(blocks_get(foreign->blocks, size, offset, false, &block, err));
    uint64_t skipped = offset - block->entry.key;
    int fd = openat(foreign->folder->fd, file_name(block->number).text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        error_set_errno(err, "cannot read the cache in %s", foreign->folder->path);
    else
        *loan = (struct loan){
            .size = min_u64(size, block->size - skipped), .fd = fd, .offset = skipped};
    blocks_release(foreign->blocks, block); /* An open file outlives its name. */
    return fd < 0 ? -1 : 0;
}

static void foreign_reclaim(struct source *source, struct loan *loan)
{
    (void)source;
    close(loan->fd);
}

static void foreign_close(struct source *source)
{
    struct foreign *foreign = (struct foreign *)source;
    blocks_free(foreign->blocks);
    cache_folder_close(foreign->folder);
    builder_free(foreign->builder);
    peer_close(foreign->peer);
    bytes_free(&foreign->items);
    free(foreign);
}

static const struct source_ops foreign_ops = {
    .lend = foreign_lend,
    .reclaim = foreign_reclaim,
    .close = foreign_close,
};

static int add_descriptors(struct builder *builder, struct span name, struct span descriptors,
                           uint64_t offset, struct error *err)
{
    for (struct cursor in = {descriptors, false}; in.rest.size; name.size = 0) {
        size_t size;
        TRY(descriptor_measure(in.rest, &size, err));
        TRY(builder_add(builder, &(struct new_item){cursor_take(&in, size), name, offset + size, 0},
                        err));
        offset += size + descriptor_data_size(&builder->descriptor);
    }
    return 0;
}

static int note_item(struct foreign *foreign, struct fetched item, size_t *number,
                     struct error *err)
{
    LOCK(&foreign->mutex);
    REQUIRE(range_fits(item.start, item.size, MAX_SOURCE_SIZE), err,
            "the items add up to an absurd size");
    *number = LIST_COUNT(struct fetched, &foreign->items);
    LIST_ADD(&foreign->items, item);
    TRY(bytes_check(&foreign->items, err));
    foreign->source.size += item.size;
    return 0;
}

/* The data must be in place before the builder publishes the item. */
static int add_item(struct foreign *foreign, struct span name, struct download *download,
                    struct error *err)
{
    LOCK(&foreign->adding);
    struct fetched item = {
        .start = foreign->source.size, .size = download->size, .item = foreign->builder->count};
    uint32_t index;
    size_t number;
    if (catalog_find_name(foreign->catalog, CATALOG_ROOT, name, &index))
        return 0;
    TRY(note_item(foreign, item, &number, err));
    if (download->complete &&
        blocks_count(foreign->blocks).held_bytes + item.size <= foreign->folder->limit) {
        TRY(keep_download(foreign, number, download, err));
        TRY(blocks_restore(foreign->blocks, item.start, err));
    }
    int result = add_descriptors(foreign->builder, name, bytes_span(&download->descriptors),
                                 item.start, err);
    builder_abandon(foreign->builder);
    return result;
}

static int find_item(struct foreign *foreign, struct span name, struct error *err)
{
    __attribute__((cleanup(download_free))) struct download download = {
        .fd = -1, .descriptors_suffice = true};
    if (download_item(foreign, name, &download, err) || add_item(foreign, name, &download, err))
        return fail_within(err, "key %.*s", SPAN_FORMAT(name));
    return 0;
}

static struct foreign *foreign_of(struct feed *feed)
{
    return (void *)((char *)feed - offsetof(struct foreign, feed));
}

static int foreign_demand(struct feed *feed, struct span name, struct error *err)
{
    return !utf8_valid(name) || find_item(foreign_of(feed), name, err) == 0 || err->code == ENOENT
               ? 0
               : -1;
}

static int foreign_describe(struct feed *feed, json_t *status, struct error *err)
{
    struct foreign *foreign = foreign_of(feed);
    TRY(cache_describe_folder(foreign->folder, blocks_count(foreign->blocks), 0, status, err));
    return retry_describe(&foreign->peer->retry, status, err);
}

static int find_listed(struct foreign *foreign, const char *keys, struct error *err)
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
            TRY(find_item(foreign, key, err));
    }
    return 0;
}

int foreign_read_catalog(struct catalog *catalog, struct peer **peer,
                         const struct open_options *options, const char *keys, struct error *err)
{
    struct foreign *foreign;
    NEW(foreign, 1, err);
    source_init(&foreign->source, &foreign_ops, 0);
    pthread_mutex_init(&foreign->adding, NULL);
    pthread_mutex_init(&foreign->mutex, NULL);
    foreign->feed = (struct feed){.demand = foreign_demand, .describe = foreign_describe};
    foreign->peer = TAKE(*peer);
    foreign->catalog = catalog;
    catalog->source = &foreign->source;
    catalog->feed = &foreign->feed;
    catalog->growing = true;
    catalog->modified = time(NULL);
    if (!keys)
        catalog->advice = "this server has no listing, so items appear when they are looked up; "
                          "name them in a file with the option 'keys'";

    TRY(builder_new(catalog, options->rules, &foreign->builder, err));
    TRY(cache_folder_open(&options->cache, span_of("whole items"), &foreign->folder, err));
    struct block_store store = {
        .owner = foreign,
        .locate = locate,
        .load = load,
        .drop = drop,
        .budget = foreign->folder->limit,
        .workers = 2,
    };
    TRY(blocks_new(&store, &foreign->blocks, err));
    if (keys)
        TRY(find_listed(foreign, keys, err));
    if (options->cache.preload)
        blocks_preload(foreign->blocks, foreign->source.size);
    return 0;
}
