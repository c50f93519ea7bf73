/* A copy of a mounted tree as input of `pack`, edited or not. */
#include "codec/base/sort.h"
#include "codec/foreign/kv_json.h"
#include "codec/foreign/sidecar.h"
#include "codec/source/file.h"
#include "codec/volume/stem.h"
#include "codec/writer/plan.h"

static int import_item(struct plan *plan, const char *folder, const char *stem, struct error *err);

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

static int import_stems(struct plan *plan, const char *folder, const json_t *stems,
                        struct error *err)
{
    for (size_t i = 0; i < json_array_size(stems); i++)
        TRY(import_item(plan, folder, json_string_value(json_array_get(stems, i)), err));
    return 0;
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

/* Opens the buffers' files, which give their sizes, and lists them in `files`. */
static int open_buffers(struct plan *plan, const char *folder, const char *stem,
                        const json_t *sidecar, struct descriptor *d, struct bytes *files,
                        struct error *err)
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
        TRY(file_source_by_path(path, &file, err));
        TRY(regions_own(plan->data, file, err));
        REQUIRE(d->buffers[i].size == SIZE_NOT_GIVEN || d->buffers[i].size == file->size, err,
                "key \"buffers[%u].size\" is %" PRIu64 ", but %s has %" PRIu64
                " bytes; correct it or leave it out",
                i, d->buffers[i].size, path_basename(path), (uint64_t)file->size);
        d->buffers[i].size = file->size;
        bytes_put(files, span_at(&file, sizeof(struct source *)));
    }
    return bytes_check(files, err);
}

/* Gives a head's `members` for the caller to import next. */
static int add_sidecar(struct plan *plan, const char *folder, const char *stem, json_t *sidecar,
                       struct arena *arena, json_t **members, struct error *err)
{
    AUTO(free) struct descriptor *d = NULL;
    AUTO_BYTES struct bytes files = {0};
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
    TRY(open_buffers(plan, folder, stem, sidecar, d, &files, err));
    TRY(plan_add_descriptor(plan, d, name ? json_span(name) : stem_decode(span_of(stem), decoded),
                            err));
    LIST_EACH(struct source *, file, &files)
        TRY(regions_add_range(plan->data, *file, (*file)->size, 0, err));
    return 0;
}

static int import_item(struct plan *plan, const char *folder, const char *stem, struct error *err)
{
    __attribute__((cleanup(arena_free))) struct arena arena = {0};
    AUTO(json_decref) json_t *sidecar = NULL;
    AUTO(json_decref) json_t *members = NULL;
    char path[PATH_MAX];
    TRY(path_format(path, err, "%s/%s.json", folder, stem));
    TRY(json_parse_file(path, &sidecar, err));
    if (add_sidecar(plan, folder, stem, sidecar, &arena, &members, err) != 0)
        return fail_within(err, "%s", path);
    path[strlen(path) - strlen(".json")] = '\0';
    return import_stems(plan, path, members, err);
}

static int import_kv(struct plan *plan, const char *path, struct error *err)
{
    AUTO(json_decref) json_t *source = NULL;
    const char *key;
    json_t *value;
    TRY(json_parse_file(path, &source, err));
    json_t *kv = json_object_get(source, "kv");
    REQUIRE(json_is_object(source) && (!kv || json_is_object(kv)), err,
            "%s: key \"kv\" must be an object", path);
    json_object_foreach(kv, key, value) {
        AUTO_BYTES struct bytes encoded = {0};
        if (kv_import_value(value, json_object_get(json_object_get(source, "kv_types"), key),
                            &encoded, err) ||
            plan_add_kv(plan, span_of(key), bytes_span(&encoded), err))
            return fail_within(err, "%s: key \"kv.%s\"", path, key);
    }
    return 0;
}

int import_tree(struct plan *plan, const char *path, struct error *err)
{
    AUTO(json_decref) json_t *stems = NULL;
    char source[PATH_MAX];
    TRY(path_format(source, err, "%s/.hurray/source.json", path));
    if (access(source, F_OK) == 0)
        TRY(import_kv(plan, source, err));
    TRY(list_stems(path, &stems, err));
    return import_stems(plan, path, stems, err);
}
