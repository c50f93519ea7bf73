#include "codec/writer/metadata.h"

#include "codec/foreign/kv_json.h"
#include "codec/place/local.h"
#include "codec/place/survey.h"
#include "codec/volume/kept.h"

int metadata_load(const char *folder, json_t **source, struct error *err)
{
    char path[PATH_MAX];
    TRY(path_join(path, folder, SOURCE_JSON, err));
    if (access(path, F_OK) != 0)
        return 0;
    TRY(json_parse_file(path, source, err));
    const json_t *kv = json_object_get(*source, "kv");
    REQUIRE(json_is_object(*source) && (!kv || json_is_object(kv)), err,
            "%s: key \"kv\" must be an object", path);
    return 0;
}

static int import_kv(json_t *source, struct volume *volume, struct error *err)
{
    AUTO_KV_LIST struct kv_list kv = {0};
    const char *key;
    json_t *value;
    json_object_foreach(json_object_get(source, "kv"), key, value) {
        AUTO_BYTES struct bytes encoded = {0};
        if (kv_import_value(value, json_object_get(json_object_get(source, "kv_types"), key),
                            &encoded, err) ||
            kv_list_add(&kv, span_of(key), bytes_span(&encoded), err))
            return fail_within(err, "key \"kv.%s\"", key);
    }
    return volume_set_kv(volume, bytes_span(&kv.section), err);
}

/* The tensors may have been edited or removed, so each file gets a new header. */
static int import_weights(json_t *weights, const json_t *items, struct volume *volume,
                          struct error *err)
{
    const char *path;
    json_t *tensors;
    json_object_foreach(weights, path, tensors) {
        AUTO_BYTES struct bytes parts = {0};
        for (size_t i = 0; i < json_array_size(tensors); i++) {
            const json_t *index =
                json_object_get(items, json_string_value(json_array_get(tensors, i)));
            struct part part = {.item = (uint32_t)json_integer_value(index)};
            if (index)
                LIST_ADD(&parts, part);
        }
        TRY(bytes_check(&parts, err));
        TRY(kept_add(volume,
                     (struct kept){span_of(path), KEPT_WEIGHTS,
                                   .part_count = (uint32_t)LIST_COUNT(struct part, &parts)},
                     LIST_ITEMS(struct part, &parts), err));
    }
    return 0;
}

static int import_files(const char *folder, struct volume *volume, struct error *err)
{
    AUTO(place_close) struct place *place = NULL;
    AUTO_PLACE_LISTING struct place_listing files = PLACE_LISTING_NONE;
    TRY(local_place_open(folder, REACH_ANYWHERE, &(struct open_options){0}, &place, err));
    TRY(place_survey(place, "", MAX_ITEMS, &files, err));
    volume->hidden = files.hidden;
    LIST_EACH(const struct place_entry, entry, &files.entries) {
        AUTO_OPENED struct opened file = OPENED_NONE;
        if (entry->is_folder) {
            TRY(kept_add(volume, (struct kept){span_of(entry->name), .kind = KEPT_FOLDER}, NULL,
                         err));
            continue;
        }
        TRY(place_open(place, entry->name, &file, err));
        TRY(kept_add_plain(volume, span_of(entry->name), file.source, err));
    }
    return 0;
}

int metadata_import(const char *folder, json_t *source, const json_t *items, struct volume *volume,
                    struct error *err)
{
    char files[PATH_MAX];
    json_t *weights = json_object_get(source, "weights");
    volume->was_folder = weights != NULL;
    if (import_kv(source, volume, err) || import_weights(weights, items, volume, err))
        return fail_within(err, SOURCE_JSON);
    TRY(path_join(files, folder, ".hurray/files", err));
    return access(files, F_OK) == 0 && import_files(files, volume, err) != 0
               ? fail_within(err, ".hurray/files")
               : 0;
}
