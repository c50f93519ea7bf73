#include "net/place/manifest.h"

#include <limits.h>
#include <stdio.h>

#include "codec/volume/kept.h"

#define MOST_TEXT (256 * MIB)

enum { MOST_ENTRIES = 1 << 20, LONGEST_TAG = 255 };

struct span folder_of(struct span path)
{
    const uint8_t *slash = path.size ? memrchr(path.data, '/', path.size) : NULL;
    return span_at(path.data, slash ? (size_t)(slash - path.data) : 0);
}

/* Gives NULL if memory has run out. */
static const char *join(struct manifest *manifest, struct span first, struct span second)
{
    size_t start = first.size ? first.size + 1 : 0;
    char *text = (char *)arena_take(&manifest->text, start + second.size + 1);
    if (text)
        sprintf(text, "%.*s%s%.*s", SPAN_FORMAT(first), start ? "/" : "", SPAN_FORMAT(second));
    return text;
}

int manifest_new(struct span folder, bool is_deep, struct manifest **out, struct error *err)
{
    NEW(*out, 1, err);
    (*out)->is_deep = is_deep;
    return ((*out)->folder = join(*out, span_of(""), folder)) ? 0 : fail_memory(err);
}

void manifest_free(struct manifest *manifest)
{
    LIST_EACH(struct manifest_entry, entry, &manifest->entries)
        source_close(entry->source);
    bytes_free(&manifest->entries);
    bytes_free(&manifest->record);
    arena_free(&manifest->text);
    free(manifest);
}

static int check_text(uint64_t size, struct error *err)
{
    return size > MOST_TEXT ? fail(err, EFBIG, "the listing is larger than the limit of 256 MiB")
                            : 0;
}

static struct span parent_of(const struct manifest_entry *entry)
{
    size_t size = (size_t)(entry->name - entry->path);
    return span_at(entry->path, size ? size - 1 : 0);
}

static int append(struct manifest *manifest, struct manifest_entry entry, struct span folder,
                  struct span name, struct error *err)
{
    if (LIST_COUNT(struct manifest_entry, &manifest->entries) == MOST_ENTRIES)
        return fail(err, EFBIG, "the listing has more entries than the limit of %d", MOST_ENTRIES);
    TRY(check_text(manifest->path_bytes += folder.size + name.size, err));
    if (!(entry.path = join(manifest, folder, name)))
        return fail_memory(err);
    entry.name = entry.path + folder.size + (folder.size > 0);
    LIST_ADD(&manifest->entries, entry);
    return bytes_check(&manifest->entries, err);
}

static int append_at(struct manifest *manifest, struct manifest_entry entry, struct span path,
                     struct error *err)
{
    struct span folder = folder_of(path);
    size_t start = folder.size + (folder.size > 0);
    return append(manifest, entry, folder, span_at(path.data + start, path.size - start), err);
}

/* In quotes, so that it is neither empty nor hidden. */
static int append_misnamed(struct manifest *manifest, struct span name, struct error *err)
{
    char printable[NAME_MAX / 2];
    char quoted[sizeof printable + 2];
    struct manifest_entry entry = {.flaw = "no file can have this name", .tag = ""};
    text_printable(printable, sizeof printable, name);
    sprintf(quoted, "'%s'", printable);
    return append(manifest, entry, span_of(manifest->folder), span_of(quoted), err);
}

/* A server need not list the folders that its paths go through. */
static int append_folders(struct manifest *manifest, struct span path, struct error *err)
{
    size_t count = LIST_COUNT(struct manifest_entry, &manifest->entries);
    struct span known =
        count ? parent_of(LIST_ITEMS(struct manifest_entry, &manifest->entries) + count - 1)
              : span_of("");
    size_t top = strlen(manifest->folder);
    while ((path = folder_of(path)).size > top && !span_equal(path, known))
        TRY(append_at(manifest, (struct manifest_entry){.is_folder = true, .tag = ""}, path, err));
    return 0;
}

static int note(struct bytes *record, const struct listed *listed, struct error *err)
{
    bytes_counted(record, listed->path, 4);
    bytes_number(record, listed->is_folder, 1);
    bytes_number(record, listed->size, 8);
    bytes_number(record, (uint64_t)listed->modified, 8);
    bytes_counted(record, listed->tag, 1);
    TRY(check_text(record->size, err));
    return bytes_check(record, err);
}

int manifest_add(struct manifest *manifest, struct listed listed, struct error *err)
{
    struct span name = listed.path;
    bool is_inside =
        !*manifest->folder || (span_skip(&name, manifest->folder) && span_skip(&name, "/"));
    if (!is_inside || listed.tag.size > LONGEST_TAG || listed.size > MAX_SOURCE_SIZE)
        return fail(err, EPROTO, "the listing has an entry that cannot be in this folder");
    TRY(note(&manifest->record, &listed, err));
    if (!kept_path_is_safe(listed.path) || (!manifest->is_deep && folder_of(name).size))
        return append_misnamed(manifest, name, err);

    struct manifest_entry entry = {.is_folder = listed.is_folder,
                                   .size = listed.size,
                                   .modified = listed.modified,
                                   .tag = join(manifest, span_of(""), listed.tag)};
    if (!entry.tag)
        return fail_memory(err);
    if (!listed.is_folder && !*entry.tag)
        entry.flaw = "the server lists no version to pin it by";
    TRY(append_folders(manifest, listed.path, err));
    return append_at(manifest, entry, listed.path, err);
}

int manifest_replay(struct manifest *manifest, struct span record, struct error *err)
{
    for (struct cursor in = {record, false}; in.rest.size;) {
        struct listed listed = {.path = cursor_counted(&in, 4)};
        listed.is_folder = cursor_number(&in, 1);
        listed.size = cursor_number(&in, 8);
        listed.modified = (int64_t)cursor_number(&in, 8);
        listed.tag = cursor_counted(&in, 1);
        REQUIRE(!in.overrun, err, "the cached listing is cut short");
        TRY(manifest_add(manifest, listed, err));
    }
    return 0;
}

static int compare_names(const void *a, const void *b)
{
    return strverscmp(((const struct manifest_entry *)a)->name,
                      ((const struct manifest_entry *)b)->name);
}

static int compare_places(const struct manifest_entry *a, const struct manifest_entry *b)
{
    int order = span_compare(parent_of(a), parent_of(b));
    return order ? order : compare_names(a, b);
}

/* Of two with one name, a folder comes first. */
static int compare_entries(const void *first, const void *second)
{
    const struct manifest_entry *a = first;
    const struct manifest_entry *b = second;
    int order = compare_places(a, b);
    return order ? order : b->is_folder - a->is_folder;
}

/* An empty file beside a folder of its name only marks that folder, and just goes. */
static int merge_twins(struct manifest *manifest, struct bytes *clashes, struct error *err)
{
    struct manifest_entry *entries = LIST_ITEMS(struct manifest_entry, &manifest->entries);
    size_t count = 0;
    if (manifest->entries.size)
        qsort(entries, LIST_COUNT(struct manifest_entry, &manifest->entries), sizeof *entries,
              compare_entries);
    LIST_EACH(const struct manifest_entry, entry, &manifest->entries) {
        const struct manifest_entry *last = count ? &entries[count - 1] : NULL;
        if (!last || compare_places(last, entry) != 0)
            entries[count++] = *entry;
        else if (!last->is_folder &&
                 (last->size != entry->size || strcmp(last->tag, entry->tag) != 0))
            return fail(err, EPROTO, "the listing has two versions of %s", entry->path);
        else if (last->is_folder && !entry->is_folder && entry->size && clashes)
            LIST_ADD(clashes, *entry);
    }
    manifest->entries.size = count * sizeof *entries;
    return 0;
}

int manifest_finish(struct manifest *manifest, struct error *err)
{
    AUTO_BYTES struct bytes clashes = {0};
    TRY(merge_twins(manifest, &clashes, err));
    TRY(bytes_check(&clashes, err));
    LIST_EACH(const struct manifest_entry, file, &clashes) {
        char quoted[NAME_MAX + 3];
        snprintf(quoted, sizeof quoted, "'%s'", file->name);
        TRY(append(manifest,
                   (struct manifest_entry){.flaw = "a folder has this file's name", .tag = ""},
                   parent_of(file), span_of(quoted), err));
    }
    return clashes.size ? merge_twins(manifest, NULL, err) : 0;
}

/* How many entries are in folders before this one, and with `inclusive` in this one too. */
static size_t count_before(const struct manifest *manifest, struct span folder, bool inclusive)
{
    size_t low = 0;
    for (size_t high = LIST_COUNT(struct manifest_entry, &manifest->entries); low < high;) {
        size_t middle = low + (high - low) / 2;
        int order = span_compare(
            parent_of(&LIST_ITEMS(struct manifest_entry, &manifest->entries)[middle]), folder);
        if (order < 0 || (order == 0 && inclusive))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct manifest_range manifest_folder(const struct manifest *manifest, struct span folder)
{
    struct manifest_entry *entries = LIST_ITEMS(struct manifest_entry, &manifest->entries);
    if (!entries)
        return (struct manifest_range){0};
    return (struct manifest_range){entries + count_before(manifest, folder, false),
                                   entries + count_before(manifest, folder, true)};
}

struct manifest_entry *manifest_find(struct manifest_range folder, const char *name)
{
    if (folder.first == folder.end)
        return NULL;
    return bsearch(&(struct manifest_entry){.name = name}, folder.first,
                   (size_t)(folder.end - folder.first), sizeof *folder.first, compare_names);
}
