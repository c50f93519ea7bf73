#include "codec/writer/sidecars.h"

#include <sys/stat.h>

#include "codec/base/sort.h"
#include "codec/foreign/sidecar.h"
#include "codec/place/kinds.h"
#include "codec/source/regions.h"
#include "codec/volume/annex.h"
#include "codec/volume/stem.h"
#include "codec/writer/metadata.h"

struct import {
    struct builder *builder;
    struct regions *data; /* The volume's source: every buffer, one after another. */
    bool named;
    bool is_copy; /* Then a folder without a sidecar stands for a file or a directory. */
    unsigned in_composite;
    const struct witness *witness;
    size_t top_size;
    json_t *items; /* Their numbers by their paths, if metadata needs them; or NULL. */
    json_t *used;  /* Paths, until their folder has been checked for others. */
};

static int import_item(struct import *im, const char *folder, const char *stem, struct error *err);
static int import_folder(struct import *im, const char *folder, struct error *err);

static bool is_file_name(const json_t *name)
{
    const char *text = json_string_value(name);
    return text && *text && *text != '.' && !strchr(text, '/') &&
           strlen(text) == json_string_length(name);
}

/* The stems of a folder's sidecars: by their "index", and then by name. */
static int list_stems(const char *folder, json_t **out, struct error *err)
{
    AUTO_LISTING struct listing listing = {0};
    AUTO(free) struct pair *order = NULL;
    size_t count = 0;
    TRY(listing_read(folder, &listing, err));
    NEW_RAW(order, listing.count, err);
    for (size_t i = 0; i < listing.count; i++) {
        AUTO(json_decref) json_t *sidecar = NULL;
        char path[PATH_MAX];
        uint64_t index = UINT32_MAX;
        if (!span_ends_with(span_of(listing.entries[i]->d_name), ".json"))
            continue;
        TRY(path_format(path, err, "%s/%s", folder, listing.entries[i]->d_name));
        TRY(json_parse_file(path, &sidecar, err));
        const json_t *given = json_object_get(sidecar, "index");
        REQUIRE(!given || (json_to_u64(given, &index) && index < UINT32_MAX), err,
                "%s: key \"index\" must be a whole number, 0 or more", path);
        order[count++] = (struct pair){index << 32 | i, i};
    }
    sort_pairs(order, count);

    if (!(*out = json_array()))
        return fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        const char *name = listing.entries[order[i].value]->d_name;
        TRY(json_push(*out, json_stringn_nocheck(name, strlen(name) - strlen(".json")), err));
    }
    return 0;
}

static int import_other(struct import *im, const char *path, struct error *err)
{
    uint8_t name[NAME_MAX];
    struct stat status;
    if (!im->is_copy || im->in_composite || stat(path, &status) != 0 || !S_ISDIR(status.st_mode)) {
        error_set(err, EBADMSG, "%s is left out, since no sidecar uses it", path);
        return pass_over(im->witness, err);
    }
    TRY(builder_open_folder(im->builder, stem_decode(span_of(path_basename(path)), name), err));
    TRY(import_folder(im, path, err));
    return builder_close_folder(im->builder, err);
}

static int import_stems(struct import *im, const char *folder, const json_t *stems,
                        struct error *err)
{
    AUTO_LISTING struct listing listing = {0};
    for (size_t i = 0; i < json_array_size(stems); i++)
        TRY(import_item(im, folder, json_string_value(json_array_get(stems, i)), err));
    if (stems)
        TRY(listing_read(folder, &listing, err));
    for (size_t i = 0; i < listing.count; i++) {
        char path[PATH_MAX];
        TRY(path_format(path, err, "%s/%s", folder, listing.entries[i]->d_name));
        if (json_object_del(im->used, path) != 0)
            TRY(import_other(im, path, err));
    }
    return 0;
}

static int import_folder(struct import *im, const char *folder, struct error *err)
{
    AUTO(json_decref) json_t *stems = NULL;
    TRY(list_stems(folder, &stems, err));
    return import_stems(im, folder, stems, err);
}

static int open_buffer(struct import *im, const char *path, struct source **out, struct error *err)
{
    struct stat status;
    int fd;
    if (open_local(path, &fd, err) != 0)
        return fail_within(err, "%s", path);
    bool is_file = fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
    TRY(file_source_adopt(fd, FILE_ONE_OF_MANY, out, err));
    TRY(regions_add_whole(im->data, *out, err));
    REQUIRE(is_file, err, "%s: not a regular file", path);
    return json_put_name(&im->used, path, json_true(), err);
}

/* A sidecar that is left out of "members" would be lost without a word, so that is an error. */
static int find_members(const char *folder, const json_t *sidecar, json_t **stems,
                        struct error *err)
{
    json_t *given = json_object_get(sidecar, "members");
    if (access(folder, F_OK) == 0 || json_array_size(given)) /* git keeps no empty folder. */
        TRY(list_stems(folder, stems, err));
    if (!given)
        return 0;
    for (size_t i = 0; i < json_array_size(given); i++)
        REQUIRE(is_file_name(json_array_get(given, i)), err,
                "key \"members\" must list stems of files in %s", folder);
    REQUIRE(json_is_array(given) && json_array_size(given) == json_array_size(*stems), err,
            "key \"members\" lists %zu stems, but %s has %zu sidecars; correct it or leave it out",
            json_array_size(given), folder, json_array_size(*stems));
    json_decref(*stems);
    *stems = json_incref(given);
    return 0;
}

/* Appends the buffers' files, which give their sizes, to the data. */
static int open_buffers(struct import *im, const char *folder, const char *stem,
                        const json_t *sidecar, struct descriptor *d, struct error *err)
{
    for (unsigned i = 0; i < d->buffer_count; i++) {
        const json_t *name =
            json_object_get(json_array_get(json_object_get(sidecar, "buffers"), i), "file");
        char path[PATH_MAX];
        struct source *file;
        REQUIRE(!name || is_file_name(name), err,
                "key \"buffers[%u].file\" must name a file beside the sidecar", i);
        TRY(name ? path_format(path, err, "%s/%s", folder, json_string_value(name))
                 : path_format(path, err, "%s/%s.%s", folder, stem, descriptor_role(d, i).text));
        TRY(open_buffer(im, path, &file, err));
        REQUIRE(d->buffers[i].size == SIZE_NOT_GIVEN || d->buffers[i].size == file->size, err,
                "key \"buffers[%u].size\" is %" PRIu64 ", but %s has %" PRIu64
                " bytes; correct it or leave it out",
                i, d->buffers[i].size, path_basename(path), (uint64_t)file->size);
        d->buffers[i].size = file->size;
    }
    return 0;
}

static int import_original(struct import *im, const json_t *name, struct error *err)
{
    struct item *item = volume_item(im->builder->volume, im->builder->count - 1);
    if (!name || span_is(json_span(name), "float32"))
        return 0;
    item_set_original(item, dtype_by_name(json_span(name)));
    REQUIRE(item_original(item), err,
            "key \"original_dtype\" is for a quantized tensor, and must name a float type, such as "
            "\"bfloat16\"");
    return 0;
}

/* Gives a head's `members` for the caller to import next. */
static int add_sidecar(struct import *im, const char *folder, const char *stem, json_t *sidecar,
                       struct arena *arena, json_t **members, struct error *err)
{
    AUTO(free) struct descriptor *d = NULL;
    struct new_item item = {.data_offset = im->data->source.size};
    char path[PATH_MAX];
    uint8_t decoded[PATH_MAX];
    const json_t *name = json_object_get(sidecar, "name");
    NEW_RAW(d, 1, err);
    TRY(sidecar_import(sidecar, d, arena, err));
    REQUIRE(!name || json_is_null(name) || json_string_length(name), err,
            "key \"name\" must be null or a string that is not empty");
    if (d->layout == LAYOUT_COMPOSITE) {
        TRY(path_format(path, err, "%s/%s", folder, stem));
        TRY(find_members(path, sidecar, members, err));
        d->composite.member_count = (uint32_t)json_array_size(*members);
    }
    TRY(open_buffers(im, folder, stem, sidecar, d, err));
    if (im->named)
        item.name = name ? json_span(name) : stem_decode(span_of(stem), decoded);
    TRY(builder_add_descriptor(im->builder, d, item, err));
    return import_original(im, json_object_get(sidecar, "original_dtype"), err);
}

static int import_item(struct import *im, const char *folder, const char *stem, struct error *err)
{
    __attribute__((cleanup(arena_free))) struct arena arena = {0};
    AUTO(json_decref) json_t *sidecar = NULL;
    AUTO(json_decref) json_t *members = NULL;
    char path[PATH_MAX];
    TRY(path_format(path, err, "%s/%s.json", folder, stem));
    TRY(json_parse_file(path, &sidecar, err));
    TRY(json_put_name(&im->used, path, json_true(), err));
    uint32_t index = im->builder->count;
    if (add_sidecar(im, folder, stem, sidecar, &arena, &members, err) != 0)
        return fail_within(err, "%s", path);
    path[strlen(path) - strlen(".json")] = '\0';
    if (im->items)
        TRY(json_put_name(&im->items, path + im->top_size + 1, json_integer(index), err));
    if (members)
        TRY(json_put_name(&im->used, path, json_true(), err));
    im->in_composite++;
    TRY(import_stems(im, path, members, err));
    im->in_composite--;
    return 0;
}

static bool exists(const char *folder, struct span stem, const char *suffix)
{
    char path[PATH_MAX];
    struct error ignored;
    return path_format(path, &ignored, "%s/%.*s%s", folder, SPAN_FORMAT(stem), suffix) == 0 &&
           access(path, F_OK) == 0;
}

/* Beside sidecars there may be Hurray files, which were packed from them; but no other source. */
bool is_sidecar_folder(const char *path)
{
    AUTO_LISTING struct listing listing = {0};
    struct error ignored;
    bool has_json = false;
    bool has_pair = false;
    bool has_more = false;
    if (listing_read(path, &listing, &ignored) != 0)
        return false;
    for (size_t i = 0; i < listing.count; i++) {
        struct span name = span_of(listing.entries[i]->d_name);
        const struct file_reader *reader = reader_of_name(name);
        bool is_folder = exists(path, name, "/");
        enum weights_kind kind = weights_kind_of(listing.entries[i]->d_name);
        if (reader && reader->format == FORMAT_FOREIGN && !reader->yields && !is_folder)
            return false;
        if (kind == WEIGHTS_BIN &&
            !exists(path, span_at(name.data, name.size - strlen(".bin")), ".json"))
            return false;
        has_more |= reader || is_folder || kind != WEIGHTS_NONE;
        if (!span_ends_with(name, ".json"))
            continue;
        name.size -= strlen(".json");
        has_json = true;
        has_pair |= exists(path, name, ".bin") || exists(path, name, "/");
    }
    return has_pair || (has_json && !has_more) || exists(path, span_of(SOURCE_JSON), "");
}

static void import_free(struct import *im)
{
    builder_free(im->builder);
    json_decref(im->items);
    json_decref(im->used);
}

int sidecars_read(const char *path, bool named, const struct witness *witness, struct volume **out,
                  struct error *err)
{
    AUTO(volume_close) struct volume *volume = NULL;
    AUTO(json_decref) json_t *source = NULL;
    __attribute__((cleanup(import_free))) struct import im = {
        .named = named, .witness = witness, .top_size = strlen(path)};
    TRY(builder_new_volume((struct read_rules){0}, &volume, &im.builder, err));
    TRY(regions_new(&im.data, err));
    volume->source = &im.data->source;
    TRY(metadata_load(path, &source, err));
    im.is_copy = source != NULL;
    if (json_object_get(source, "weights") && !(im.items = json_object()))
        return fail_memory(err);
    TRY(import_folder(&im, path, err));
    TRY(builder_finish(im.builder, err));
    TRY(metadata_import(path, source, im.items, volume, err));
    *out = TAKE(volume);
    return 0;
}
