#include "tests/support/exercise.h"

#include <stdio.h>

#include "codec/readers/table.h"
#include "codec/values/verify.h"
#include "fs/tree/tree.h"

enum { SAMPLE_SIZE = 700, MAX_ENTRIES = 300 };

int memory_source(struct span bytes, struct source **out, struct error *err)
{
    AUTO(regions_free) struct regions *regions = NULL;
    TRY(regions_new(&regions, err));
    TRY(regions_add_bytes(regions, bytes, err));
    *out = TAKE(regions);
    return 0;
}

int volume_from_memory(struct span bytes, struct read_rules rules, struct volume **out,
                       struct error *err)
{
    AUTO(volume_close) struct volume *volume = NULL;
    AUTO(builder_free) struct builder *builder = NULL;
    const struct file_reader *reader;
    TRY(builder_new_volume(rules, &volume, &builder, err));
    TRY(memory_source(bytes, &volume->source, err));
    TRY(reader_of_source(volume->source, &reader, err));
    TRY(reader_run(reader, builder, span_of("array"), err));
    *out = TAKE(volume);
    return 0;
}

struct walk {
    struct tree *tree;
    uint32_t digest;
    unsigned entries;
    struct error *last_failure;
    bool failed;
};

static void insist(bool fact, const char *name, const char *contradiction)
{
    if (fact)
        return;
    fprintf(stderr, "%s: %s\n", name, contradiction);
    abort();
}

static int read_ends(struct walk *walk, const struct entry *entry, uint64_t size, struct error *err)
{
    __attribute__((cleanup(content_close))) struct content content = {0};
    AUTO_BYTES struct bytes read = {0};
    size_t sample = min_u64(size, SAMPLE_SIZE);
    bool found;
    TRY(tree_open(walk->tree, entry->inode, &content, err));
    insist(content.regions->source.size == size, entry->name, "stat and open disagree on the size");
    TRY(source_append(&content.regions->source, sample, 0, &read, err));
    TRY(source_append(&content.regions->source, sample, size - sample, &read, err));
    TRY(tree_attribute(walk->tree, entry->inode, "user.hurray.shape", &read, &found, err));
    walk->digest = crc32c(walk->digest, bytes_span(&read));
    return 0;
}

static int walk_folder(struct walk *walk, uint64_t folder, struct error *err);

static int visit(struct walk *walk, uint64_t folder, const struct entry *entry, struct error *err)
{
    struct stat status;
    uint64_t inode;
    TRY(tree_lookup(walk->tree, folder, entry->name, &inode, err));
    insist(inode == entry->inode, entry->name, "the listing and a lookup disagree");
    insist(!strchr(entry->name, '/') && *entry->name, entry->name, "this is no file name");
    TRY(tree_stat(walk->tree, inode, &status, err));
    walk->digest = crc32c(walk->digest, span_of(entry->name));
    return S_ISDIR(status.st_mode) ? walk_folder(walk, inode, err)
                                   : read_ends(walk, entry, (uint64_t)status.st_size, err);
}

static int walk_folder(struct walk *walk, uint64_t folder, struct error *err)
{
    AUTO(tree_listing_free) struct tree_listing *listing = NULL;
    TRY(tree_list(walk->tree, folder, &listing, err));
    for (struct entry entry = {.next = FIRST_NAMED_OFFSET}; walk->entries++ < MAX_ENTRIES;) {
        TRY(tree_next(listing, entry.next, &entry, err));
        if (!entry.inode)
            break;
        walk->failed |= visit(walk, folder, &entry, walk->last_failure) != 0;
    }
    return 0;
}

static int no_status(void *context, json_t *status, struct error *err)
{
    (void)context;
    return json_put(status, "data_path", json_null(), err);
}

int exercise_volume(struct volume *volume, uint32_t *digest, struct error *err)
{
    AUTO(tree_free) struct tree *tree = NULL;
    uint64_t views;
    TRY(tree_new(volume, &(struct tree_options){.status = no_status}, &tree, err));
    struct walk walk = {.tree = tree, .last_failure = err};
    TRY(walk_folder(&walk, ROOT_INODE, err));
    TRY(tree_lookup(tree, ROOT_INODE, ".views", &views, err));
    walk.entries = 0;
    TRY(walk_folder(&walk, views, err));
    TRY(volume_verify(volume, &(struct verification){0}, err));
    *digest = walk.digest;
    return walk.failed ? -1 : 0;
}
